import { createWriteStream, existsSync, mkdirSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { Option } from "commander";
import type { Uncovered } from "../engine/expiry/reporting.ts";
import type { ExportCounts, ExportRequest, ExportResult, Sink } from "../engine/holds/exportWriter.ts";
import { count } from "../engine/rules/count.ts";
import { Refusal } from "../engine/rules/refusal.ts";
import { type OutputOptions, print, printable } from "./output.ts";

export interface ExportOptions extends OutputOptions {
  out: string;
  by: string;
}

export function outOption(): Option {
  return new Option("--out <folder>", "a new or empty folder, or - for a tar on standard output").makeOptionMandatory();
}

export function exportInWords({ records, media, missing }: ExportCounts): string {
  return `${count(records)} records and ${count(media)} media files${missing > 0 ? `; the content of ${count(missing)} could not be recovered` : ""}`;
}

export function notCoveredInWords(tables: readonly Uncovered[]): string[] {
  return tables.map(({ table, why }) => `Not covered: ${table} ${why}.`);
}

/** Runs an export into a folder, or into a tar in which the folder is `name`. */
export async function runExport(
  name: string,
  options: ExportOptions,
  write: (request: Pick<ExportRequest, "by" | "sink" | "onProgress">) => Promise<ExportResult>,
): Promise<void> {
  const { sink, close } = options.out === "-" ? await tarSink(name) : folderSink(options.out);
  let shownAt = performance.now();
  const onProgress = (counts: ExportCounts): void => {
    if (performance.now() - shownAt < 1000) return;
    shownAt = performance.now();
    console.error(`So far: ${exportInWords(counts)}`);
  };
  const result = await write({ by: options.by, sink, onProgress });
  await close();
  const lines = [
    `Exported ${exportInWords(result)}. The manifest's SHA-256 is ${result.manifestSha256}.`,
    ...notCoveredInWords(result.notCovered),
  ];
  if (options.out === "-") console.error(lines.map(printable).join("\n"));
  else print(options, result, () => lines);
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
