import { createHash, hash } from "node:crypto";
import { Readable } from "node:stream";
import { appendEntry } from "../audit/entries.sql.ts";
import { takeCheckpoint } from "../audit/seal.ts";
import { publicKeyOf, signBytes } from "../crypto/signatures.ts";
import { blobStore, keyringFor } from "../db/installation.ts";
import type { Snapshot } from "../db/store.ts";
import { clockOf } from "../db/transactions.sql.ts";
import type { Engine } from "../expiry/engine.ts";
import { chunks } from "../rules/chunks.ts";
import type { Facts } from "../rules/facts.ts";
import { formatInstant, formatInstantOrNull } from "../rules/instant.ts";
import { Refusal } from "../rules/refusal.ts";
import { verdict } from "../rules/verdict.ts";
import { isOpenTo } from "../runtime/settings.ts";
import { holdHistory, holdTable } from "./holds.sql.ts";
import { Sheets } from "./sheets.ts";
import { coveredBy } from "./survey.ts";

export const MANIFEST = "manifest.json";
export const SIGNATURE = "manifest.sig";
export const PUBLIC_KEY = "public-key.pem";

/** A tar entry needs its size first, so records are gathered into files of about this size. */
const FILE_BYTES = 32 * 1024 * 1024;
const EXPORTED_AT_ONCE = 100;

/** Where an export's files go: a folder, or a tar. */
export type Sink = (path: string, size: number, body: AsyncIterable<Uint8Array>) => Promise<void>;

export interface ExportCounts {
  records: number;
  media: number;
  /** Records whose content, and media whose blob, could not be recovered. */
  missing: number;
}

export interface ExportRequest {
  namespace: string;
  name: string;
  by: string;
  sink: Sink;
  /** Also writes each table's rows as CSV. */
  csv?: boolean | undefined;
  onProgress(counts: ExportCounts): void;
}

export interface ExportManifest extends ExportCounts {
  format: 1;
  namespace: string;
  hold: string;
  exportedAt: string;
  exportedBy: string;
  files: Record<string, { sha256: string; bytes: number }>;
}

/** Writes out everything that a hold preserves, with its history, signed. Every store must answer, or it would be partial. */
export async function exportHold(
  engine: Engine,
  request: ExportRequest,
): Promise<ExportCounts & { manifestSha256: string }> {
  const { namespace, name, by } = request;
  const all = await Promise.all([...engine.stores.values()].map((store) => store.snapshot(namespace)));
  const snapshots = all.filter(({ store, rules }) => isOpenTo(store.settings, namespace) || rules.policies.size > 0);
  const lacking = snapshots.filter(({ rules }) => !rules.holds.holds.some((hold) => hold.name === name));
  const [first] = snapshots;
  if (!first || lacking.length === snapshots.length)
    throw new Refusal(
      "notFound",
      `No hold named ${name} is in force in namespace ${namespace}. Check the name, and that it has not been released.`,
    );
  if (lacking[0])
    throw new Refusal(
      "unavailable",
      `Store ${lacking[0].store.name} does not have the hold yet. Wait until it is Active.`,
    );
  const keyring = keyringFor(engine, first);
  const audit = async (about: Record<string, unknown>): Promise<void> => {
    const detail = { hold: name, by, ...about };
    for (const { store } of snapshots)
      await appendEntry(store.database, { at: await clockOf(store.database), namespace, kind: "export", detail });
  };

  // Recorded before any content leaves, so that an export that is cut short is on record too.
  await audit({ event: "began" });
  const writer = new ExportWriter(request);
  for (const snapshot of snapshots) await writer.addRecords(engine, snapshot);
  await writer.flush();
  const checkpoints = await Promise.all(snapshots.map(({ store }) => takeCheckpoint(engine, store)));
  const histories = await Promise.all(snapshots.map((snapshot) => historyOf(snapshot, name)));
  await writer.addWhole("history.jsonl", histories.join(""));
  await writer.addWhole("checkpoints.json", `${JSON.stringify(checkpoints, null, 2)}\n`);
  await writer.addWhole(PUBLIC_KEY, publicKeyOf(keyring));
  // The same hashes as sha256sum reads them, for a check without Lapse.
  const sums = Object.entries(writer.files)
    .map(([path, { sha256 }]) => `${sha256}  ${path}\n`)
    .join("");
  await writer.addWhole("SHA256SUMS", sums);
  await writer.addWhole("SHA256SUMS.sig", signBytes(keyring, Buffer.from(sums)));

  const manifest: ExportManifest = {
    format: 1,
    namespace,
    hold: name,
    exportedAt: formatInstant(first.now),
    exportedBy: by,
    ...writer.counts,
    files: writer.files,
  };
  const bytes = Buffer.from(`${JSON.stringify(manifest, null, 2)}\n`);
  const signature = signBytes(keyring, bytes);
  await request.sink(MANIFEST, bytes.length, Readable.from([bytes]));
  await request.sink(SIGNATURE, signature.length, Readable.from([signature]));
  const result = { ...writer.counts, manifestSha256: hash("sha256", bytes) };
  await audit({ event: "completed", ...result });
  return result;
}

async function historyOf({ store, rules }: Snapshot, name: string): Promise<string> {
  const hold = (await holdTable.named(store.database, rules.namespace, name)).at(-1);
  const steps = hold ? await holdHistory(store.database, hold.id) : [];
  const lines = steps.map(({ at, detail, ...step }) => ({
    store: store.name,
    at: formatInstant(at),
    ...detail,
    ...step,
  }));
  return lines.map((line) => `${JSON.stringify(line)}\n`).join("");
}

class ExportWriter {
  readonly counts: ExportCounts = { records: 0, media: 0, missing: 0 };
  readonly files: ExportManifest["files"] = {};
  readonly #request: ExportRequest;
  readonly #sheets = new Sheets();
  #lines = "";
  #recordFiles = 0;

  constructor(request: ExportRequest) {
    this.#request = request;
  }

  async addRecords(engine: Engine, snapshot: Snapshot): Promise<void> {
    const holds = snapshot.rules.holds.holds.filter((hold) => hold.name === this.#request.name);
    for await (const { policy, place, hasCopies, records } of coveredBy(engine, snapshot, holds, true)) {
      for (const covered of chunks(records, EXPORTED_AT_ONCE)) {
        const page = covered.map(({ record }) => record);
        const exported = await place.exportRecords(engine, snapshot, page);
        for (const [index, { fields, mediaIds = [], missing }] of exported.entries()) {
          const deadline = hasCopies
            ? null
            : formatInstantOrNull(verdict(page[index] as Facts, policy, snapshot.rules).hideAt);
          const media: (string | null)[] = [];
          for (const mediaId of mediaIds) media.push(await this.#addMedia(engine, mediaId));
          const about = { source: policy.source, store: snapshot.store.name, policy: policy.name || null, deadline };
          this.#addLine({ ...about, ...fields, ...(media.length > 0 && { mediaIds, media }), missing });
          this.counts.missing += missing ? 1 : 0;
        }
        if (this.#lines.length >= FILE_BYTES) await this.flush();
        this.#request.onProgress(this.counts);
      }
    }
  }

  #addLine(line: Record<string, unknown>): void {
    this.#lines += `${JSON.stringify(line)}\n`;
    this.counts.records++;
    if (this.#request.csv) this.#sheets.add(line);
  }

  async flush(): Promise<void> {
    if (this.#lines === "" && this.#recordFiles > 0) return;
    await this.addWhole(`records-${String(++this.#recordFiles).padStart(4, "0")}.jsonl`, this.#lines);
    this.#lines = "";
    for (const [path, text] of this.#sheets.take()) await this.addWhole(path, text);
  }

  addWhole(path: string, text: string | Buffer): Promise<void> {
    const bytes = Buffer.from(text);
    return this.#addFile(path, bytes.length, Readable.from([bytes]));
  }

  async #addMedia(engine: Engine, mediaId: string): Promise<string | null> {
    const blob = await blobStore(engine).read(mediaId);
    this.counts[blob ? "media" : "missing"]++;
    if (blob) await this.#addFile(`media/${mediaId}`, blob.size, blob.body);
    return blob ? `media/${mediaId}` : null;
  }

  async #addFile(path: string, bytes: number, body: AsyncIterable<Uint8Array>): Promise<void> {
    const digest = createHash("sha256");
    async function* hashed(): AsyncIterable<Uint8Array> {
      for await (const chunk of body) {
        digest.update(chunk);
        yield chunk;
      }
    }
    await this.#request.sink(path, bytes, hashed());
    this.files[path] = { sha256: digest.digest("hex"), bytes };
  }
}
