import type { Command } from "commander";
import { migrateAll } from "../../engine/db/migrateAll.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { chooseStores, type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { type OutputOptions, print, withOutputOption } from "../output.ts";
import { serve, untilAborted } from "../serving.ts";

export function addWorker(program: Command): void {
  withInstallationOptions(program.command("worker"))
    .description("Destroy what is due, and purge its copies")
    .option("--stores <names>", "work on these stores only, separated by commas")
    .action((options: InstallationOptions & { stores?: string }) =>
      withEngine(options, async (engine) => {
        const { runWorker } = await import("../../workers/worker.ts");
        const stores = chooseStores(engine, options.stores);
        await serve("worker", engine, stores, (stopping) => runWorker(engine, stores, stopping));
      }),
    );
}

export function addApi(program: Command): void {
  withInstallationOptions(program.command("api"))
    .description("Serve the HTTP and WebSocket API")
    .action((options: InstallationOptions) =>
      withEngine(
        options,
        async (engine) => {
          const { auth, api } = engine.settings;
          if (auth.issuers.length === 0 && !auth.secret)
            throw new Refusal("invalid", "No token could be accepted. Set auth.issuers, or LAPSE_AUTH_SECRET.");
          const { createApi } = await import("../../api/server.ts");
          // Blobs in a local folder are served by `lapse dev` alone.
          const app = await createApi(engine.settings.blobs ? engine : { ...engine, blobs: undefined });
          await serve("api", engine, [...engine.stores.values()], async (stopping) => {
            await app.listen({ host: api.host, port: api.port });
            await untilAborted(stopping);
          }).finally(() => app.close());
        },
        "lapse-api",
      ),
    );
}

export function addMigrate(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("migrate")))
    .description("Create or upgrade the schema in every database. Safe to run several at once")
    .action((options: InstallationOptions & OutputOptions) =>
      withEngine(options, async (engine) => {
        const results = await migrateAll(engine);
        print(options, results, (all) =>
          all.map(
            ({ database, applied, error }) =>
              `${database}: ${error ?? (applied.length > 0 ? `applied ${applied.join(", ")}` : "up to date")}`,
          ),
        );
        if (results.some(({ error }) => error)) process.exitCode = 1;
      }),
    );
}
