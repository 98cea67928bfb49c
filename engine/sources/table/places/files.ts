import { keyedHash } from "../../../crypto/hashes.ts";
import type { Sql } from "../../../db/database.ts";
import { keyringFor } from "../../../db/installation.ts";
import type { Batch } from "../../../expiry/engine.ts";
import type { Doomed } from "../../../expiry/judge.ts";
import { recordsOf } from "../../../expiry/judge.ts";
import { earliest, ITEMS_PER_PURGE } from "../../../expiry/purges.ts";
import { type Cleanup, PURGE } from "../../../expiry/tombstones.sql.ts";
import { chunks } from "../../../rules/chunks.ts";
import { append, type Edges } from "../cascade/removal.ts";
import { rowsOf } from "../catalog/relations.sql.ts";
import { readOidEpoch } from "../catalog/renamed.ts";
import type { FileColumn, TablePlan } from "../plan/plan.ts";
import { passesWhere } from "../sql/fragments.sql.ts";
import { isAt, type RowKey, rowKeyOf, rowsIn } from "../sql/locations.sql.ts";
import { Parameters } from "../sql/parameters.ts";

export function fileHash(batch: Pick<Batch, "engine" | "store" | "keyringId" | "policy">, file: string): string {
  return keyedHash(keyringFor(batch.engine, batch), "file", batch.policy.namespace, file).toString("base64", 0, 12);
}

/** A file, after the place of its column in a list of those. */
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

/** The file of each locked row that has one. The constant that clearing writes is none. */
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
  /** By which the column is found after a rename. Release 0.2 did not store it. */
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

/** Files of one column that are owed to one target. A copy that takes a purge over stores this. */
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

/** The tombstones for the files of records that have gone. Whether anything else has a file is asked before each attempt. */
export function filePurges<R>(gone: Doomed<R>, owedFor: (record: R) => readonly FilePurge[]): Cleanup[] {
  const owed = recordsOf(gone).flatMap(owedFor);
  const alike = Map.groupBy(
    owed,
    ({ kind, policyId, origin }) => `${kind} ${policyId} ${origin.table} ${origin.column}`,
  );
  return [...alike.values()].flatMap((group) => {
    const { kind, policyId, origin } = group[0] as FilePurge;
    const items = [...new Set(group.flatMap(({ files }) => files))].map((id) => ({ id }));
    const owedSince = earliest(gone, "destroyAt");
    return chunks(items, ITEMS_PER_PURGE).map(
      (page): Cleanup => ({ kind, policyId, origin, stage: "destroy", conditional: false, items: page, owedSince }),
    );
  });
}
