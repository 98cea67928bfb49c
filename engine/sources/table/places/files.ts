import { keyedHash } from "../../../crypto/hashes.ts";
import type { Sql } from "../../../db/database.ts";
import { keyringFor } from "../../../db/installation.ts";
import type { Batch } from "../../../expiry/engine.ts";
import { type Doomed, recordsOf } from "../../../expiry/judge.ts";
import { earliest, ITEMS_PER_PURGE } from "../../../expiry/purges.ts";
import { type Cleanup, PURGE } from "../../../expiry/tombstones.sql.ts";
import { chunks } from "../../../rules/chunks.ts";
import { append, type Edges } from "../cascade/removal.ts";
import { currentRole, describeRelation, rowsOf } from "../catalog/relations.sql.ts";
import { findAgain, readOidEpoch } from "../catalog/renamed.ts";
import { requireSelectable } from "../catalog/requirements.ts";
import { readClaims } from "../plan/claims.ts";
import type { FileColumn, TablePlan } from "../plan/plan.ts";
import { canonicalValues } from "../plan/subjects.ts";
import { isUncleared, passesWhere } from "../sql/fragments.sql.ts";
import { isAt, type RowKey, rowKeyOf, rowsIn } from "../sql/locations.sql.ts";
import { Parameters } from "../sql/parameters.ts";

export function fileHash(batch: Pick<Batch, "engine" | "store" | "keyringId" | "policy">, file: string): string {
  return keyedHash(keyringFor(batch.engine, batch), "file", batch.policy.namespace, file).toString("base64", 0, 12);
}

/** A file's id, and the index of its column in the plan's `files` or a copy's `purges`. */
export type File = [column: number, id: string];

/** The files of these locked rows. */
export async function filesOf(tx: Sql, { files }: TablePlan, rows: readonly RowKey[]): Promise<Edges<File>> {
  const found: Edges<File> = new Map();
  for (const [index, column] of files.entries()) {
    const own = rowsIn(rowsIn(rows, column.table.family), column.through.family);
    for (const { key, file } of own.length > 0 ? await readFiles(tx, column, own) : [])
      append(found, key, [index, file]);
  }
  return found;
}

/** The file of each locked row that has one. The constant that `clear` writes does not count as a file. */
async function readFiles(
  tx: Sql,
  { through, column, where, rivals, clear }: FileColumn,
  rows: readonly RowKey[],
): Promise<{ key: RowKey; file: string }[]> {
  const parameters = new Parameters();
  const [isOurs, ...isTheirs] = [where, ...rivals].map((tests) => passesWhere({ where: tests, clear: [] }, parameters));
  const found = await tx.query<{ key: RowKey; file: string }>(
    `SELECT ${rowKeyOf("t")} AS key, t.${column.sql}::text AS file FROM ${rowsOf(through)} t
      WHERE ${isAt(through, "t", rows, parameters)} AND (${isOurs} OR (${isTheirs.join(" OR ") || "false"}) IS NOT TRUE)`,
    parameters.values,
  );
  const blank = clear.find((each) => each.column.name === column.name)?.value;
  return found.filter(({ file }) => file && file !== blank);
}

/** A column that names files, as a tombstone or an undo copy stores it. A row that has the `cleared` values uses none. */
export interface FileOrigin {
  table: string;
  column: string;
  cleared: Record<string, string | null>;
  targets: string[];
  /** Finds the column again after a rename. Release 0.2 did not store it. */
  catalog?: { oidEpoch: string; oid: number; number: number };
}

export async function originsOf(tx: Sql, { files }: TablePlan): Promise<FileOrigin[]> {
  const oidEpoch = files.length > 0 ? await readOidEpoch(tx) : "";
  return files.map(({ table, column, targets, clear }) => ({
    table: table.sql,
    column: column.name,
    cleared: Object.fromEntries(clear.map((each) => [each.column.name, each.value])),
    targets,
    catalog: { oidEpoch, oid: table.oid, number: column.number },
  }));
}

/** Files of one column that are still to be purged from one target. A copy that takes a purge over stores this. */
export interface FilePurge {
  kind: string;
  policyId: number;
  origin: FileOrigin;
  files: string[];
}

export function purgesOf(policyId: number, origins: readonly FileOrigin[], files: readonly File[]): FilePurge[] {
  return files.flatMap(([index, file]) => {
    const origin = origins[index];
    return origin?.targets.map((target) => ({ kind: PURGE + target, policyId, origin, files: [file] })) ?? [];
  });
}

/** The tombstones that purge the files of destroyed records. `beginFilePurge` later checks that they are unused. */
export function filePurges<R>(gone: Doomed<R>, owedFor: (record: R) => readonly FilePurge[]): Cleanup[] {
  const owed = recordsOf(gone).flatMap(owedFor);
  const keyOf = ({ kind, policyId, origin }: FilePurge): string =>
    `${kind} ${policyId} ${origin.table} ${origin.column}`;
  const alike = Map.groupBy(owed, keyOf);
  return [...alike.values()].flatMap((group) => {
    const { kind, policyId, origin } = group[0] as FilePurge;
    const items = [...new Set(group.flatMap(({ files }) => files))].map((id) => ({ id }));
    const owedSince = earliest(gone, "destroyAt");
    return chunks(items, ITEMS_PER_PURGE).map(
      (page): Cleanup => ({ kind, policyId, origin, stage: "destroy", conditional: false, items: page, owedSince }),
    );
  });
}

/** A purge's question to each place: does it still use any of these files? */
export interface AskingAboutFiles extends Pick<Batch, "engine" | "store" | "keyringId" | "policy" | "tx"> {
  purge: Omit<FilePurge, "files">;
  /** The column that named the files, as it now is. There are two if another table has taken its table's name, and none after a drop. */
  columns: readonly FoundColumn[];
}

export type FoundColumn = Pick<FileColumn, "table" | "column" | "clear">;

/** Throws if there is no telling what has become of the column, so that the purge waits and says so. */
export async function findFileColumns(tx: Sql, { origin, policyId }: Omit<FilePurge, "files">): Promise<FoundColumn[]> {
  const { catalog, cleared } = origin;
  const isSameCatalog = catalog?.oidEpoch === (await readOidEpoch(tx));
  const known = catalog && isSameCatalog ? { oid: catalog.oid, numbers: [catalog.number] } : undefined;
  const found = await findAgain(tx, origin.table, [origin.column], known);
  // A policy's claims follow its tables through a rename too.
  for (const claim of found.length === 0 && !known ? await readClaims(tx) : []) {
    const table = claim.policyId === policyId ? await describeRelation(tx, claim.relation) : undefined;
    if (table) found.push({ table, columns: table.columns.filter(({ name }) => name === origin.column) });
  }
  const columns = found.flatMap(({ table, columns: [column] }) => {
    const clear = table.columns.flatMap((each) =>
      each.name in cleared ? { column: each, value: cleared[each.name] ?? null } : [],
    );
    // With a cleared column renamed there is no telling which rows are done, so every row counts.
    return column ? { table, column, clear: clear.length === Object.keys(cleared).length ? clear : [] } : [];
  });
  if (columns.length > 0 || known) return columns;
  throw new Error(
    `there is no ${origin.table}.${origin.column} to say whether a row has these files: rename it back, or create it empty`,
  );
}

/** Those of the files that a row of the table has. */
export async function filesInTable(tx: Sql, found: FoundColumn, files: readonly string[]): Promise<string[]> {
  const { table, column, clear } = found;
  requireSelectable(table, await currentRole(tx));
  const values = await canonicalValues(tx, { ...column, ignoresCase: false }, files);
  const rows = await tx.query<{ file: string }>(
    `SELECT file FROM unnest($1::text[], $2::text[]) owed (file, value)
      WHERE EXISTS (SELECT FROM ${table.sql} t WHERE t.${column.sql} ${column.equals} owed.value::${column.typeSql} AND ${isUncleared(clear)})`,
    [files, values],
  );
  return rows.map(({ file }) => file);
}

/** A copy, and a file that it names. */
export type FileUse = { id: string; file: string };

/** Stores the purge on the copies that use its files, and returns those files. A deleted copy takes none. */
export async function handOver(
  { tx, purge }: AskingAboutFiles,
  { table, idType }: { table: string; idType: string },
  uses: readonly FileUse[],
): Promise<string[]> {
  const owed = [...Map.groupBy(uses, ({ id }) => id)].map(([id, own]) => ({
    id,
    purge: { ...purge, files: [...new Set(own.map(({ file }) => file))] },
  }));
  if (owed.length === 0) return [];
  const taken = await tx.query<{ files: string[] }>(
    `UPDATE lapse.${table} c SET purges = CASE WHEN purges @> jsonb_build_array(owed.purge) THEN purges ELSE coalesce(purges, '[]') || owed.purge END
       FROM jsonb_to_recordset($1) owed (id ${idType}, purge jsonb) WHERE c.id = owed.id RETURNING owed.purge->'files' AS files`,
    [JSON.stringify(owed)],
  );
  return taken.flatMap(({ files }) => files);
}
