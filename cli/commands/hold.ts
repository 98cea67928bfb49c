import { readFileSync } from "node:fs";
import type { Command } from "commander";
import type { Engine } from "../../engine/expiry/engine.ts";
import { exportHold } from "../../engine/holds/export.ts";
import { holdNamesInForce } from "../../engine/holds/holds.sql.ts";
import { verifyExport } from "../../engine/holds/verifyExport.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { actorOption } from "../actor.ts";
import { type ExportOptions, exportInWords, notCoveredInWords, outOption, runExport } from "../exporting.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";
import { addHoldCreate } from "./holdCreate.ts";

export function addHold(program: Command): void {
  const hold = program.command("hold").description("Write a hold, export what it preserves, or verify an export");
  addHoldCreate(hold);
  withOutputOption(withInstallationOptions(hold.command("export")))
    .description("Write out everything that a hold preserves, with its history and a signed manifest")
    .argument("<name>", "the LegalHold's name")
    .addOption(outOption())
    .option("--csv", "also write each table's rows as CSV, for spreadsheets")
    .addOption(namespaceOption("the hold's namespace, if its name is in several"))
    .addOption(actorOption())
    .action((name: string, options: ExportOptions & InstallationOptions & { namespace?: string; csv?: boolean }) =>
      withEngine(options, async (engine) => {
        const namespace = options.namespace ?? (await namespaceOf(engine, name));
        return runExport(name, options, (request) =>
          exportHold(engine, { ...request, namespace, name, csv: options.csv }),
        );
      }),
    );

  withOutputOption(hold.command("verify"))
    .description("Check the signature and hashes of a hold's or a person's export, offline")
    .argument("<folder>", "the export")
    .option(
      "--public-key <file>",
      "the installation's key, from `lapse keyring public-key`. Default: the one in the export",
    )
    .action(async (folder: string, options: OutputOptions & { publicKey?: string }) => {
      const result = await verifyExport(folder, options.publicKey && readFileSync(options.publicKey, "utf8"));
      print(options, result, ({ manifest, problems }) =>
        !manifest || problems.length > 0
          ? problems
          : [
              `The export of ${manifest.subjects?.join(", ") ?? `hold ${manifest.namespace}/${manifest.hold}`} of ${manifest.exportedAt} is intact: ${exportInWords(manifest)}.`,
              ...notCoveredInWords(manifest.notCovered ?? []),
              ...(options.publicKey
                ? []
                : ["It was checked against the key that it carries. Pass --public-key to check who signed it."]),
            ],
      );
      if (result.problems.length > 0) process.exitCode = 1;
    });
}

async function namespaceOf(engine: Engine, name: string): Promise<string> {
  const holds = (
    await Promise.all([...engine.stores.values()].map((store) => holdNamesInForce(store.database)))
  ).flat();
  const [namespace, ...others] = new Set(holds.filter((hold) => hold.name === name).map((hold) => hold.namespace));
  if (namespace === undefined)
    throw new Refusal(
      "notFound",
      `No hold named ${name} is in force. Check the name, and that it has not been released.`,
    );
  if (others.length > 0)
    throw new Refusal(
      "invalid",
      `A hold named ${name} is in force in ${[namespace, ...others].join(" and ")}. Choose with -n.`,
    );
  return namespace;
}
