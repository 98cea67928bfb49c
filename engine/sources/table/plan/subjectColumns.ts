import { SUBJECT_KINDS, type SubjectKind } from "../../../rules/hold.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { findColumn, requireColumn } from "../catalog/columns.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import { requireSchemas } from "../catalog/grants.ts";
import { describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { Unusable } from "../catalog/unusable.ts";
import { keyIndexesFor } from "./indexes.ts";
import type { SubjectColumn } from "./plan.ts";
import type { Inspecting } from "./selection.ts";

export function subjectsOf(
  inspecting: Inspecting,
  table: Relation,
  subjects: TableSpec["subjects"],
): Promise<SubjectColumn[]> {
  const named = SUBJECT_KINDS.flatMap((kind) => subjects[kind].map((name) => ({ kind, name })));
  return Array.fromAsync(named, ({ kind, name }) => subjectOf(inspecting, table, kind, name));
}

/** A column of the table, or as `customer.customer_id`, of a table that one foreign key joins to it, either way. */
export async function subjectOf(
  { tx, role, requireReadable }: Inspecting,
  table: Relation,
  kind: SubjectKind,
  written: string,
): Promise<SubjectColumn> {
  const field = `subjects.${kind}`;
  const [, tableName, columnName = ""] = (!findColumn(table, written) && /^(.+)\.([^.]+)$/.exec(written)) || [];
  const [oid] = tableName ? await resolveTables(tx, [tableName]) : [];
  if (oid === undefined || oid === table.oid)
    return { kind, column: requireColumn(table, oid === undefined ? written : columnName, field) };

  const other = await describeRelation(tx, oid);
  await requireReadable(other);
  const incoming = (await foreignKeysTo(tx, table)).filter(({ referring }) => other.family.includes(referring));
  const outgoing = (await foreignKeysTo(tx, other)).filter(({ referring }) => table.family.includes(referring));
  const [key, ...rest] = [...incoming, ...outgoing];
  // Partitions often each have a key of their own, and all are alike.
  if (!key || rest.some(({ comparisons }) => JSON.stringify(comparisons) !== JSON.stringify(key.comparisons)))
    throw new Unusable(
      "NoSuchColumn",
      `${field} names ${written}, which needs exactly one foreign key between ${other.sql} and ${table.sql}.`,
    );
  requireSchemas(key.closedSchemas, key.name, role);
  const refersToUs = incoming.length > 0;
  const columns = refersToUs ? key.referredColumns : key.referringColumns;
  const via = { table: other, comparisons: key.comparisons, refersToUs, columns };
  const missingIndexes = refersToUs ? keyIndexesFor(other, key.referringColumns) : [];
  return { kind, column: requireColumn(other, columnName, field), via: { ...via, missingIndexes } };
}

export function subjectName({ kind, column, via }: SubjectColumn): string {
  return `${kind} ${via ? `${via.table.sql}.` : ""}${column.sql}`;
}
