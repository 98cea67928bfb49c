import { createWriteStream, existsSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Command } from "commander";
import type { Engine } from "../../engine/expiry/engine.ts";
import { type ExportCounts, exportHold, type Sink } from "../../engine/holds/export.ts";
import { holdNamesInForce } from "../../engine/holds/holds.sql.ts";
import { verifyExport } from "../../engine/holds/verifyExport.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { actorOption } from "../actor.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { count, namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";
import { addHoldCreate } from "./holdCreate.ts";

interface ExportOptions extends InstallationOptions, OutputOptions {
  namespace?: string;
  out: string;
  csv?: boolean;
  by: string;
}

export function addHold(program: Command): void {
  const hold = program.command("hold").description("Write a hold, export what it preserves, or verify an export");
  addHoldCreate(hold);
  withOutputOption(withInstallationOptions(hold.command("export")))
    .description("Write out everything that a hold preserves, with its history and a signed manifest")
    .argument("<name>", "the LegalHold's name")
    .requiredOption("--out <folder>", "a new or empty folder, or - for a tar on standard output")
    .option("--csv", "also write each table's rows as CSV, for spreadsheets")
    .addOption(namespaceOption("the hold's namespace, if its name is in several"))
    .addOption(actorOption())
    .action((name: string, options: ExportOptions) =>
      withEngine(options, (engine) => runExport(engine, name, options)),
    );

  withOutputOption(hold.command("verify"))
    .description("Check an export's signature and hashes, offline")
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
              `The export of hold ${manifest.namespace}/${manifest.hold} of ${manifest.exportedAt} is intact: ${inWords(manifest)}.`,
              ...(options.publicKey
                ? []
                : ["It was checked against the key that it carries. Pass --public-key to check who signed it."]),
            ],
      );
      if (result.problems.length > 0) process.exitCode = 1;
    });
}

function inWords({ records, media, missing }: ExportCounts): string {
  return `${count(records)} records and ${count(media)} media files${missing > 0 ? `; the content of ${count(missing)} could not be recovered` : ""}`;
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

function folderSink(folder: string): { sink: Sink; close(): Promise<void> } {
  if (existsSync(folder) && readdirSync(folder).length > 0)
    throw new Refusal("invalid", `${folder} is not empty. Choose a new folder.`);
  const sink: Sink = (path, _size, body) => {
    mkdirSync(dirname(join(folder, path)), { recursive: true, mode: 0o700 });
    return pipeline(body, createWriteStream(join(folder, path), { mode: 0o600, flags: "wx" }));
  };
  return { sink, close: async () => undefined };
}

async function tarSink(folder: string): Promise<{ sink: Sink; close(): Promise<void> }> {
  if (process.stdout.isTTY)
    throw new Refusal(
      "invalid",
      "A terminal would corrupt the tar. Redirect it to a file, and run kubectl exec without -t.",
    );
  const archive = (await import("tar-stream")).pack();
  const written = pipeline(archive, process.stdout);
  const sink: Sink = (path, size, body) =>
    Promise.race([pipeline(body, archive.entry({ name: `${folder}/${path}`, size, mode: 0o600 })), written]);
  const close = (): Promise<void> => {
    archive.finalize();
    return written;
  };
  return { sink, close };
}

async function runExport(engine: Engine, name: string, options: ExportOptions): Promise<void> {
  const namespace = options.namespace ?? (await namespaceOf(engine, name));
  const { sink, close } = options.out === "-" ? await tarSink(name) : folderSink(options.out);
  let shownAt = performance.now();
  const onProgress = (counts: ExportCounts): void => {
    if (performance.now() - shownAt < 1000) return;
    shownAt = performance.now();
    console.error(`So far: ${inWords(counts)}`);
  };
  const result = await exportHold(engine, { namespace, name, by: options.by, csv: options.csv, sink, onProgress });
  await close();
  const summary = `Exported ${inWords(result)}. The manifest's SHA-256 is ${result.manifestSha256}.`;
  if (options.out === "-") console.error(summary);
  else print(options, result, () => [summary]);
}
