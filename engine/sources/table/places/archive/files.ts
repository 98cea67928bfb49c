// A bundle's files. These are stored formats.

import { hash, randomUUID } from "node:crypto";
import { gunzipSync, gzipSync } from "node:zlib";
import { keyedHash } from "../../../../crypto/hashes.ts";
import type { Keyring } from "../../../../crypto/keyring.ts";
import { seal, unseal } from "../../../../crypto/seal.ts";
import { publicKeyOf, type Signed, signStatement, statementIsSigned } from "../../../../crypto/signatures.ts";
import { type FileStore, openFileStore } from "../../../../db/blobs/fileStore.ts";
import type { Installation } from "../../../../db/installation.ts";
import type { Store } from "../../../../db/store.ts";
import { SECOND } from "../../../../rules/duration.ts";
import { formatInstant } from "../../../../rules/instant.ts";
import { Refusal } from "../../../../rules/refusal.ts";
import type { Policy } from "../../../../rules/rules.ts";
import type { Texts } from "../copySubjects.ts";
import type { Content, CopiedRow } from "../undo/format.ts";
import type { ArchiveFile, Bundle, ReadyCopy, Shape, Upload } from "./bundles.sql.ts";

/** The longest that work on one bundle's files may take. */
export const ATTEMPT = 40 * SECOND;

/** What the Parquet files leave out of a record: its id, and for each of its rows the table and the subjects. */
type Outline = [id: string, ...rows: [table: number, subjects: CopiedRow[2]][]];

interface Manifest {
  format: 1;
  id: string;
  namespace: string;
  policy: string;
  schema?: string | undefined;
  movedAt: string;
  keptUntil: string;
  records: number;
  /** The ids of the copies that its rows came from. */
  copies: string[];
  files: (Omit<ArchiveFile, "table"> & { table?: string | undefined })[];
}

export function filesOf(
  { settings, shutdown }: Installation,
  { archive }: Pick<Bundle, "archive">,
): Promise<FileStore> {
  const target = settings.archiveTargets[archive];
  if (!target) throw new Refusal("unavailable", `The settings have no archive target named ${archive}`);
  return openFileStore(target, shutdown.signal);
}

export function folderOf({ namespace, name }: Policy): string {
  return `${namespace}/${name}/`;
}

/** The end of a bundle's id is a keyed hash of its beginning, by which a store knows its own files in a folder that others share. */
export function bundleId(keyring: Keyring, { name }: Store, from: string = randomUUID()): string {
  const beginning = from.slice(0, 24);
  return beginning + keyedHash(keyring, "archive bundle", name, beginning).toString("hex", 0, 6);
}

/** The id of the bundle that has this file, if this store wrote it. */
export function ownBundleOf(keyring: Keyring, store: Store, key: string): string | undefined {
  const id = /\/([0-9a-f-]{36})(-\d+\.parquet|\.sealed|\.json)$/.exec(key)?.[1];
  return id && bundleId(keyring, store, id) === id ? id : undefined;
}

/** The files that some content will have. */
export function nameFiles(policy: Policy, id: string, { tables, records }: Content): ArchiveFile[] {
  const rows = tables.map(() => 0);
  for (const record of records) for (const [table] of record.rows) rows[table] = (rows[table] ?? 0) + 1;
  const folder = folderOf(policy);
  return [
    ...tables.flatMap(({ name }, table) => {
      const key = `${folder}${name.replace(/[^\w.$-]/g, "_")}/${id}-${table}.parquet`;
      return rows[table] ? { key, table, rows: rows[table] } : [];
    }),
    { key: `${folder}manifests/${id}.sealed` },
    { key: `${folder}manifests/${id}.json` },
  ];
}

function outlineKey(keyring: Keyring, { id }: Pick<Bundle, "id">): Buffer {
  return keyedHash(keyring, "archive outline", id);
}

export interface Gathered {
  policy: Policy;
  bundle: Upload["bundle"];
  copies: ReadyCopy[];
  content: Content;
}

/** Uploads the files, the manifest last, and reads each back. Returns them with their sizes and digests. */
export async function upload(
  engine: Installation,
  { policy, bundle, copies, content }: Gathered,
  signal: AbortSignal,
): Promise<ArchiveFile[]> {
  const [{ writeParquet }, store, keyring] = [
    await import("./parquet.ts"),
    await filesOf(engine, bundle),
    engine.keyring(),
  ];
  const sent: ArchiveFile[] = [];
  async function send(file: ArchiveFile, bytes: Uint8Array): Promise<void> {
    signal.throwIfAborted();
    await store.put(file.key, bytes, signal);
    const described = { ...file, bytes: bytes.length, sha256: hash("sha256", bytes) };
    await download(store, described, signal);
    sent.push(described);
  }
  const byTable = Map.groupBy(
    content.records.flatMap(({ rows }) => rows),
    ([table]) => table,
  );
  for (const [index, table] of content.tables.entries()) {
    const file = bundle.files.find((each) => each.table === index);
    if (file)
      await send(
        file,
        await writeParquet(
          table,
          (byTable.get(index) ?? []).map(([, values]) => values),
        ),
      );
  }
  const [outlineFile, manifestFile] = bundle.files.slice(-2) as [ArchiveFile, ArchiveFile];
  const outlines = content.records.map(
    ({ id, rows }): Outline => [id, ...rows.map(([table, , subjects]): Outline[1] => [table, subjects])],
  );
  const outline = gzipSync(JSON.stringify({ ...bundle.shape, outlines }), { level: 1 });
  await send(outlineFile, seal(outlineKey(keyring, bundle), outline, bundle.id));
  const manifest = signStatement<Manifest>(keyring, {
    format: 1,
    id: bundle.id,
    namespace: policy.namespace,
    policy: policy.name,
    schema: policy.schema,
    movedAt: formatInstant(bundle.destroyedAt),
    keptUntil: formatInstant(bundle.neededUntil),
    records: bundle.records,
    copies: copies.map(({ id }) => id),
    files: sent.map((file) => ({ ...file, table: content.tables[file.table ?? -1]?.name })),
  });
  await send(manifestFile, Buffer.from(`${JSON.stringify(manifest, null, 2)}\n`));
  return sent;
}

export class DamagedFile extends Refusal {}

/** Throws unless the file is as it was uploaded. */
export async function download(
  store: FileStore,
  { key, sha256 }: ArchiveFile,
  signal = AbortSignal.timeout(ATTEMPT),
): Promise<Uint8Array> {
  const bytes = await store.get(key, signal);
  if (bytes && hash("sha256", bytes) === sha256) return bytes;
  throw new DamagedFile("unavailable", `${store.locate(key)} ${bytes ? "has been altered" : "is missing"}`);
}

/** A listed bundle's rows, as the copy that they came from had them. */
export async function readBundle(
  engine: Installation,
  bundle: Upload["bundle"],
  signal?: AbortSignal,
): Promise<Content> {
  const [{ readParquet }, store, keyring] = [
    await import("./parquet.ts"),
    await filesOf(engine, bundle),
    engine.keyring(),
  ];
  if (keyring.id !== bundle.keyringId) throw new Refusal("unavailable", "Its files were written under another keyring");
  const rows = new Map<number, Iterator<Texts>>();
  for (const [index, table] of bundle.shape.tables.entries()) {
    const file = bundle.files.find((each) => each.table === index);
    if (file) rows.set(index, (await readParquet(await download(store, file, signal), table)).values());
  }
  const { outlines } = await readOutline(store, keyring, bundle, signal);
  const records = outlines.map(([id, ...own]) => ({
    id,
    rows: own.map(([table, subjects]): CopiedRow => [table, rows.get(table)?.next().value, subjects]),
  }));
  return { format: 2, ...bundle.shape, purges: [], records };
}

async function readOutline(
  store: FileStore,
  keyring: Keyring,
  bundle: Pick<Bundle, "id" | "files">,
  signal: AbortSignal | undefined,
): Promise<Shape & { outlines: Outline[] }> {
  const sealed = await download(store, bundle.files.at(-2) as ArchiveFile, signal);
  return JSON.parse(gunzipSync(unseal(outlineKey(keyring, bundle), sealed, bundle.id)).toString());
}

type Described = Pick<Bundle, "destroyedAt" | "neededUntil" | "records" | "files" | "shape">;

/** What the store had noted of a bundle, from the manifest among its files. Undefined if it has none. */
export async function readManifest(
  engine: Installation,
  { id, archive }: Pick<Bundle, "id" | "archive">,
  keys: readonly string[],
  signal: AbortSignal,
): Promise<(Pick<Manifest, "schema" | "copies"> & { bundle: Described }) | undefined> {
  const [store, keyring] = [await filesOf(engine, { archive }), engine.keyring()];
  const key = keys.find((each) => each.endsWith(".json"));
  const bytes = key && (await store.get(key, signal));
  // A worker that was killed can leave a file in a folder empty.
  if (!bytes || bytes.length === 0) return undefined;
  const manifest = JSON.parse(Buffer.from(bytes).toString()) as Signed<Manifest>;
  if (manifest.id !== id || !statementIsSigned(publicKeyOf(keyring), manifest))
    throw new DamagedFile("unavailable", `${store.locate(key)} has been altered`);
  const files: ArchiveFile[] = [
    ...manifest.files.map(({ table, ...file }) =>
      table === undefined ? file : { ...file, table: Number.parseInt(file.key.split("-").at(-1) ?? "", 10) },
    ),
    { key, bytes: bytes.length, sha256: hash("sha256", bytes) },
  ];
  const { outlines: _, ...shape } = await readOutline(store, keyring, { id, files }, signal);
  const [destroyedAt, neededUntil] = [Date.parse(manifest.movedAt), Date.parse(manifest.keptUntil)];
  return { ...manifest, bundle: { destroyedAt, neededUntil, records: manifest.records, files, shape } };
}

/** The manifest goes first, so that a bundle which has one is whole. */
export async function removeFiles(engine: Installation, bundle: Upload["bundle"], signal: AbortSignal): Promise<void> {
  const [store, keys] = [await filesOf(engine, bundle), bundle.files.map(({ key }) => key)];
  for (const some of [keys.slice(-1), keys.slice(0, -1)]) await store.remove(some, signal);
}
