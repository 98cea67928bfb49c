import type { Sql } from "../../../db/database.ts";
import type { Batch } from "../../../expiry/engine.ts";
import { requireSelectable } from "../catalog/grants.ts";
import { currentRole, describeRelation } from "../catalog/relations.sql.ts";
import { findAgain, readOidEpoch } from "../catalog/renamed.ts";
import { readClaims } from "../plan/claims.sql.ts";
import type { FileColumn } from "../plan/plan.ts";
import { canonicalValues } from "../plan/subjects.ts";
import { isUncleared } from "../sql/fragments.sql.ts";
import type { FilePurge } from "./files.ts";

/** A purge's question to each place: does it still use any of these files? */
export interface AskingAboutFiles extends Pick<Batch, "engine" | "store" | "keyringId" | "policy" | "tx"> {
  purge: Omit<FilePurge, "files">;
  /** The column that named the files, as it now is. There are two if another table has taken its table's name, and none after a drop. */
  columns: readonly FoundColumn[];
}

export type FoundColumn = Pick<FileColumn, "table" | "column" | "clear">;

/** Throws if there is no telling what has become of the column, so that the purge waits and says so. */
export async function findFileColumns(
  tx: Sql,
  { origin, policyId }: AskingAboutFiles["purge"],
): Promise<FoundColumn[]> {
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
    return column ? { table, column, clear } : [];
  });
  if (columns.length > 0 || known) return columns;
  throw new Error(
    `there is no ${origin.table}.${origin.column} to say whether a row has these files: rename it back, or create it empty`,
  );
}

/** Those of the files that a row of the table has. */
export async function filesInTable(
  tx: Sql,
  { table, column, clear }: FoundColumn,
  files: readonly string[],
): Promise<string[]> {
  requireSelectable(table, await currentRole(tx));
  const values = await canonicalValues(tx, { ...column, ignoresCase: false }, files);
  const rows = await tx.query<{ file: string }>(
    `SELECT file FROM unnest($1::text[], $2::text[]) owed (file, value)
      WHERE EXISTS (SELECT FROM ${table.sql} t WHERE t.${column.sql} ${column.equals} owed.value::${column.typeSql} AND ${isUncleared(clear)})`,
    [files, values],
  );
  return rows.map(({ file }) => file);
}

/** Has copies owe the purge of the files that they use, and returns those files. A copy that has just ended takes nothing over. */
export async function handOver(
  { tx, purge }: AskingAboutFiles,
  table: "undo_copies" | "held_copies",
  uses: readonly { id: string; file: string }[],
): Promise<string[]> {
  const owed = [...Map.groupBy(uses, ({ id }) => id)].map(([id, own]) => ({
    id,
    purge: { ...purge, files: [...new Set(own.map(({ file }) => file))] },
  }));
  if (owed.length === 0) return [];
  const taken = await tx.query<{ files: string[] }>(
    `UPDATE lapse.${table} c SET purges = CASE WHEN purges @> jsonb_build_array(owed.purge) THEN purges ELSE coalesce(purges, '[]') || owed.purge END
       FROM jsonb_to_recordset($1) owed (id ${table === "undo_copies" ? "uuid" : "int8"}, purge jsonb) WHERE c.id = owed.id RETURNING owed.purge->'files' AS files`,
    [JSON.stringify(owed)],
  );
  return taken.flatMap(({ files }) => files);
}
