import type { Command } from "commander";
import type { Engine } from "../../engine/expiry/engine.ts";
import { policiesOf } from "../../engine/rules/rules.ts";
import {
  type Archiving,
  forgetLost,
  listFiles,
  verifyFiles,
} from "../../engine/sources/table/places/archive/inventory.ts";
import { actorOption } from "../actor.ts";
import { findPolicy } from "../findPolicy.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { count, namespaceOption, type OutputOptions, print, table, withOutputOption } from "../output.ts";

type ArchiveOptions = InstallationOptions & OutputOptions & { namespace?: string };

export function addArchive(program: Command): void {
  const archive = program.command("archive").description("Look after the files in archive targets");
  const subcommand = (name: string, description: string): Command =>
    withOutputOption(withInstallationOptions(archive.command(name)))
      .description(description)
      .argument("[policy]", "the RetentionPolicy's name. Default: all")
      .addOption(namespaceOption("one namespace. Default: all"));

  subcommand("list", "List the Parquet files that have archived rows").action(
    (name: string | undefined, options: ArchiveOptions) =>
      withEngine(options, async (engine) => {
        print(
          options,
          await listFiles(engine, await policiesNamed(engine, name, options)),
          ({ files, batchesInStore }) => [
            ...(files.length > 0
              ? table([
                  ["TABLE", "ROWS", "MOVED", "KEPT UNTIL", "FILE"],
                  ...files.map((each) => [each.table, each.rows, each.movedAt, each.keptUntil, each.file]),
                ])
              : ["There are no archive files."]),
            ...(batchesInStore > 0
              ? [`The rows of ${count(batchesInStore)} more batches are in the store, waiting to be uploaded.`]
              : []),
          ],
        );
      }),
  );

  subcommand("verify", "Find a file that was altered, removed or added").action(
    (name: string | undefined, options: ArchiveOptions) =>
      withEngine(options, async (engine) => {
        const found = await verifyFiles(engine, await policiesNamed(engine, name, options));
        print(options, found, ({ files, problems }) => [
          `The archive is ${problems.length === 0 ? "intact" : "NOT intact"}. It has ${count(files)} listed files, with their manifests.`,
          ...problems.map((problem) => `  ${problem}`),
        ]);
        if (found.problems.length > 0) process.exitCode = 1;
      }),
  );

  withInstallationOptions(archive.command("forget"))
    .description("After a restore: give up on the listed files that are gone, and on the copies whose keys are")
    .argument("<policy>", "the RetentionPolicy's name")
    .addOption(namespaceOption("its namespace, if several have a policy of that name"))
    .addOption(actorOption())
    .action((name: string, options: ArchiveOptions & { by: string }) =>
      withEngine(options, async (engine) => {
        const { records, copies } = await forgetLost(
          engine,
          await findPolicy(engine, name, options.namespace),
          options.by,
        );
        console.log(
          `Given up: ${count(records)} records in files that are gone, and ${count(copies)} copies with no key.`,
        );
      }),
    );
}

async function policiesNamed(
  engine: Engine,
  name: string | undefined,
  { namespace }: ArchiveOptions,
): Promise<Archiving[]> {
  if (name !== undefined) return findPolicy(engine, name, namespace);
  const snapshots = (await Promise.all([...engine.stores.values()].map((store) => store.snapshots()))).flat();
  return snapshots
    .filter(({ rules }) => rules.namespace === (namespace ?? rules.namespace))
    .flatMap((snapshot) => policiesOf(snapshot.rules, "table").map((policy) => ({ snapshot, policy })));
}
