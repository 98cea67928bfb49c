import { type Command, Option } from "commander";
import { parseDuration } from "../../engine/rules/duration.ts";
import type { StopReason } from "../../engine/rules/rules.ts";
import type { SweepReport } from "../../engine/sweep/sweep.ts";
import { durationArgument } from "../arguments.ts";
import { chooseStores, type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { count, type OutputOptions, print, table, withOutputOption } from "../output.ts";
import { stopSignal } from "../serving.ts";

const STOP_REASONS: Record<StopReason, string> = {
  unconfirmed: "its rules are unconfirmed, so it destroys nothing until the operator has seen it",
  paused: "a pause is on, under which nothing is destroyed",
  unreadableHold: "a namespace has a hold or minimum that cannot be read or placed, and destroys nothing",
};

export function addSweep(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("sweep")))
    .description("Find and mend what the workers missed. It needs no worker, and resumes where it left off")
    .option("--stores <names>", "sweep these stores only, separated by commas")
    .addOption(
      new Option("--max-duration <duration>", "stop after this long")
        .argParser(durationArgument)
        .default(parseDuration("10m"), "10m"),
    )
    .action((options: InstallationOptions & OutputOptions & { stores?: string; maxDuration: number }) =>
      withEngine(options, async (engine) => {
        const { sweep } = await import("../../workers/sweep.ts");
        const reports = await sweep(
          engine,
          chooseStores(engine, options.stores),
          options.maxDuration,
          stopSignal(engine.shutdown),
        );
        print(options, reports, asText);
        if (reports.some(({ errors }) => errors.length > 0)) process.exitCode = 1;
      }),
    );
}

function asText(reports: SweepReport[]): string[] {
  const header = [
    "STORE",
    "DESTROYED",
    "OVERDUE",
    "WRONG DEADLINES",
    "UNPAID TOMBSTONES",
    "ORPHAN KEYS",
    "ORPHAN BLOBS",
  ];
  const rows = reports.map((found) => [
    found.store,
    found.destroyed,
    found.overdue,
    found.wrongDeadlines,
    found.unpaidTombstones,
    found.orphanKeys,
    found.orphanBlobs,
  ]);
  const notes = reports.flatMap(({ store, errors, halt, finished, archived }) => {
    const unfinished = !finished && errors.length === 0 ? ["time ran out, and the next sweep goes on from here"] : [];
    const moves = archived > 0 ? [`${count(archived)} rows were moved to an archive`] : [];
    return [...moves, ...errors, ...(halt ? [STOP_REASONS[halt]] : []), ...unfinished].map(
      (note) => `Store ${store}: ${note}`,
    );
  });
  return [...table([header, ...rows]), ...notes];
}
