import { randomBytes } from "node:crypto";
import type { Command } from "commander";
import { Refusal } from "../../engine/rules/refusal.ts";
import { portArgument } from "../arguments.ts";
import { checkpointsIn } from "../checkpoints.ts";
import { withEngine } from "../installation.ts";
import { stopSignal } from "../serving.ts";
import { type ViewCommandOptions, withViewOptions } from "../viewOptions.ts";

const SHORTEST_TOKEN = 16;

export function addConsole(program: Command): void {
  withViewOptions(program.command("console"))
    .description("Serve read-only pages on loopback, behind a token that it prints, or the one in LAPSE_CONSOLE_TOKEN")
    .option("--port <number>", "the port to listen on", portArgument, 8081)
    .action(async (options: ViewCommandOptions & { port: number }) => {
      const given = process.env.LAPSE_CONSOLE_TOKEN?.trim();
      if (given !== undefined && given.length < SHORTEST_TOKEN)
        throw new Refusal(
          "invalid",
          `LAPSE_CONSOLE_TOKEN needs ${SHORTEST_TOKEN} characters or more. Unset it for a random one.`,
        );
      const token = given ?? randomBytes(24).toString("base64url");
      const { serveConsole } = await import("../console.ts");
      await withEngine(options, (engine) =>
        serveConsole(
          engine,
          { ...options, token, checkpointsOf: checkpointsIn(engine, options.checkpoints) },
          stopSignal(engine.shutdown),
          (origin) =>
            // A token that was given is not printed, since in a Pod this is a log.
            console.log(
              `The console is at ${origin}/${given ? ", behind the token in LAPSE_CONSOLE_TOKEN" : `?token=${token}`}`,
            ),
        ),
      );
    });
}
