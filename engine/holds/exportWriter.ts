import { createHash, hash } from "node:crypto";
import { Readable } from "node:stream";
import { appendEntry } from "../audit/entries.sql.ts";
import { takeCheckpoint } from "../audit/seal.ts";
import { keyedHash } from "../crypto/hashes.ts";
import { publicKeyOf, signBytes } from "../crypto/signatures.ts";
import { blobStore, keyringFor } from "../db/installation.ts";
import type { Snapshot } from "../db/store.ts";
import { clockOf } from "../db/transactions.sql.ts";
import type { Engine } from "../expiry/engine.ts";
import type { ExportedRecord, Uncovered } from "../expiry/reporting.ts";
import { uncoveredIn } from "../expiry/sources.ts";
import { formatInstant } from "../rules/instant.ts";
import { Sheets } from "./sheets.ts";

export const MANIFEST = "manifest.json";
export const SIGNATURE = "manifest.sig";
export const PUBLIC_KEY = "public-key.pem";
/** A tar entry needs its size first, so records are gathered into files of about this size. It bounds an export's memory. */
const FILE_BYTES = 2 * 1024 * 1024;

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
  by: string;
  sink: Sink;
  /** Also writes each table's rows as CSV. */
  csv?: boolean | undefined;
  onProgress(counts: ExportCounts): void;
}

export interface ExportManifest extends ExportCounts {
  format: 1;
  namespace: string;
  /** The one is for a hold's export, and the other for a person's. */
  hold?: string;
  subjects?: string[];
  exportedAt: string;
  exportedBy: string;
  /** The tables that may have such rows, and that were not looked in. Release 0.2 did not write it. */
  notCovered?: Uncovered[];
  files: Record<string, { sha256: string; bytes: number }>;
}

export type ExportResult = ExportCounts & { notCovered: Uncovered[]; manifestSha256: string };

/** Writes an export's files, and signs them. Every store must answer, or it would be partial. */
export class ExportWriter {
  readonly #engine: Engine;
  readonly #snapshots: readonly Snapshot[];
  readonly #request: ExportRequest;
  readonly #about: Pick<ExportManifest, "hold" | "subjects">;
  readonly #counts: ExportCounts = { records: 0, media: 0, missing: 0 };
  readonly #files: ExportManifest["files"] = {};
  readonly #sheets = new Sheets();
  #lines = "";
  #recordFiles = 0;

  constructor(
    engine: Engine,
    snapshots: readonly Snapshot[],
    request: ExportRequest,
    about: Pick<ExportManifest, "hold" | "subjects">,
  ) {
    [this.#engine, this.#snapshots, this.#request, this.#about] = [engine, snapshots, request, about];
  }

  /** `write` adds the records, and returns the tables that it knows it has missed. */
  async run(write: () => Promise<Uncovered[]>): Promise<ExportResult> {
    const { namespace, by, sink } = this.#request;
    const [engine, first] = [this.#engine, this.#snapshots[0] as Snapshot];
    const keyring = keyringFor(engine, first);
    // Recorded before any content leaves, so that an export that is cut short is on record too.
    await this.#audit({ event: "began" });
    const missed = [...(await write()), ...(await uncoveredIn(engine, this.#snapshots))];
    const notCovered = [...new Map(missed.map((each) => [each.table, each])).values()];
    await this.#flush();
    const checkpoints = await Promise.all(this.#snapshots.map(({ store }) => takeCheckpoint(engine, store)));
    await this.addFile("checkpoints.json", `${JSON.stringify(checkpoints, null, 2)}\n`);
    await this.addFile(PUBLIC_KEY, publicKeyOf(keyring));
    // The same hashes as sha256sum reads them, for a check without Lapse.
    const sums = Object.entries(this.#files)
      .map(([path, { sha256 }]) => `${sha256}  ${path}\n`)
      .join("");
    await this.addFile("SHA256SUMS", sums);
    await this.addFile("SHA256SUMS.sig", signBytes(keyring, Buffer.from(sums)));

    const exported = { exportedAt: formatInstant(first.now), exportedBy: by, ...this.#counts, notCovered };
    const manifest: ExportManifest = { format: 1, namespace, ...this.#about, ...exported, files: this.#files };
    const bytes = Buffer.from(`${JSON.stringify(manifest, null, 2)}\n`);
    const signature = signBytes(keyring, bytes);
    await sink(MANIFEST, bytes.length, Readable.from([bytes]));
    await sink(SIGNATURE, signature.length, Readable.from([signature]));
    const result = { ...this.#counts, manifestSha256: hash("sha256", bytes) };
    await this.#audit({ event: "completed", ...result });
    return { ...result, notCovered };
  }

  async addRecord(about: Record<string, unknown>, { fields, mediaIds = [], missing }: ExportedRecord): Promise<void> {
    const media = await Array.fromAsync(mediaIds, (mediaId) => this.#addMedia(mediaId));
    const line: Record<string, unknown> = {
      ...about,
      ...fields,
      ...(media.length > 0 && { mediaIds, media }),
      missing,
    };
    this.#lines += `${JSON.stringify(line)}\n`;
    this.#counts.records++;
    this.#counts.missing += missing ? 1 : 0;
    if (this.#request.csv) this.#sheets.add(line);
    if (this.#lines.length >= FILE_BYTES) await this.#flush();
    this.#request.onProgress(this.#counts);
  }

  addFile(path: string, text: string | Buffer): Promise<void> {
    const bytes = Buffer.from(text);
    return this.#addStream(path, bytes.length, Readable.from([bytes]));
  }

  /** The log names nobody: a person is there as a keyed hash. */
  async #audit(about: Record<string, unknown>): Promise<void> {
    const { namespace, by } = this.#request;
    const { hold, subjects } = this.#about;
    const hashes = subjects?.map((subject) =>
      keyedHash(this.#engine.keyring(), "exported subject", namespace, subject).toString("hex", 0, 16),
    );
    const detail = { hold, subjectHashes: hashes, by, ...about };
    for (const { store } of this.#snapshots)
      await appendEntry(store.database, { at: await clockOf(store.database), namespace, kind: "export", detail });
  }

  async #flush(): Promise<void> {
    if (this.#lines === "" && this.#recordFiles > 0) return;
    await this.addFile(`records-${String(++this.#recordFiles).padStart(4, "0")}.jsonl`, this.#lines);
    this.#lines = "";
    for (const [path, text] of this.#sheets.take()) await this.addFile(path, text);
  }

  async #addMedia(mediaId: string): Promise<string | null> {
    const blob = await blobStore(this.#engine).read(mediaId);
    this.#counts[blob ? "media" : "missing"]++;
    if (blob) await this.#addStream(`media/${mediaId}`, blob.size, blob.body);
    return blob ? `media/${mediaId}` : null;
  }

  async #addStream(path: string, bytes: number, body: AsyncIterable<Uint8Array>): Promise<void> {
    const digest = createHash("sha256");
    async function* hashed(): AsyncIterable<Uint8Array> {
      for await (const chunk of body) {
        digest.update(chunk);
        yield chunk;
      }
    }
    await this.#request.sink(path, bytes, hashed());
    this.#files[path] = { sha256: digest.digest("hex"), bytes };
  }
}
