import { createHash } from "node:crypto";
import { createReadStream, existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join, relative } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Checkpoint } from "../audit/seal.ts";
import { bytesAreSigned, statementIsSigned } from "../crypto/signatures.ts";
import { Refusal } from "../rules/refusal.ts";
import { type ExportManifest, MANIFEST, PUBLIC_KEY, SIGNATURE } from "./exportWriter.ts";

export interface ExportVerification {
  /** Undefined if its signature fails, since nothing in it can then be believed. */
  manifest?: Omit<ExportManifest, "files">;
  problems: string[];
}

/** Checks an export with no database: against `trustedKey`, or else against the key that it carries. */
export async function verifyExport(folder: string, trustedKey: string | undefined): Promise<ExportVerification> {
  if (!statSync(folder, { throwIfNoEntry: false })?.isDirectory())
    throw new Refusal("invalid", `There is no folder ${folder}. If the export is a tar, unpack it first.`);
  const read = (path: string): Buffer => readFileSync(join(folder, path));
  const absent = [MANIFEST, SIGNATURE, PUBLIC_KEY].filter((path) => !existsSync(join(folder, path)));
  if (absent.length > 0) return { problems: absent.map((path) => `${path} is missing.`) };
  const publicKey = trustedKey ?? read(PUBLIC_KEY).toString();
  if (!bytesAreSigned(publicKey, read(MANIFEST), read(SIGNATURE)))
    return { problems: [`${MANIFEST} was changed, or was not signed with this key.`] };
  const { files, ...manifest } = JSON.parse(read(MANIFEST).toString()) as ExportManifest;
  const entries = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => !entry.isDirectory());
  const present = new Set(entries.map((entry) => relative(folder, join(entry.parentPath, entry.name))));
  const problems = [...present.difference(new Set([MANIFEST, SIGNATURE, ...Object.keys(files)]))].map(
    (path) => `${path} is not part of the export.`,
  );
  for (const [path, { sha256 }] of Object.entries(files)) {
    const digest = createHash("sha256").setEncoding("hex");
    if (present.has(path)) await pipeline(createReadStream(join(folder, path)), digest);
    if (!present.has(path) || digest.read() !== sha256)
      problems.push(`${path} ${present.has(path) ? "was changed" : "is missing"}.`);
  }
  const checkpoints: Checkpoint[] = problems.length === 0 ? JSON.parse(read("checkpoints.json").toString()) : [];
  for (const checkpoint of checkpoints) {
    if (!statementIsSigned(publicKey, checkpoint))
      problems.push(`The checkpoint of store ${checkpoint.store} was not signed with this key.`);
  }
  return { manifest, problems };
}
