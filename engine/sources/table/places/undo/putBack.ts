import { type Sql, sqlState } from "../../../../db/database.ts";
import { withSavepoint } from "../../../../db/transactions.sql.ts";
import { type FoundTable, readOidEpoch } from "../../catalog/renamed.ts";
import type { RowKey } from "../../sql/locations.sql.ts";
import type { Content, CopiedRecord, CopiedTable } from "./format.ts";
import { tablesNow } from "./records.ts";
import { type CopiedColumn, existingTypes, inSessionOf } from "./rows.sql.ts";
import { reinsert, reverse, SideEffect, type Target, type WritingBack } from "./writeBack.ts";

/** For each of these rows that a running policy would destroy again, that policy's name. */
export type DueCheck = (tx: Sql, rows: readonly RowKey[]) => Promise<Map<RowKey, string>>;

/** Thrown to roll an attempt back. It names the records at fault. */
class Refused extends Error {
  readonly causes = new Map<CopiedRecord, string>();
}

export interface Checks {
  findDue: DueCheck;
  /** The tables to which triggers may write. */
  allowed: readonly number[];
  /** For a policy with `schemas`, where a schema's name may have passed to another tenant: whether the user has named it. */
  schema?: { name: string; isNamed: boolean } | undefined;
}

export interface PutBack {
  refused: Map<CopiedRecord, string>;
  /** References that a key had set to NULL or its default, and that could not be put back. */
  referencesLeft: number;
  /** What each of the copy's tables is now called. */
  names: string[];
}

/** Puts back each of a copy's records whole and exactly, or not at all. */
export async function putBack(
  tx: Sql,
  content: Content,
  records: readonly CopiedRecord[],
  { findDue, allowed, schema }: Checks,
): Promise<PutBack> {
  const found = await tablesNow(tx, content);
  const hasSameOids = content.session?.oidEpoch === (await readOidEpoch(tx));
  const targets = await Array.fromAsync(content.tables, (copied, index) => {
    const [named, own] = [found[index]?.[0], found[index]?.find(({ table }) => table.oid === copied.catalog?.oid)];
    // If another table has taken the name, that is the one that the application now uses. Among tenants it may be another's.
    if (!schema || schema.isNamed || !named || !hasSameOids) return targetOf(tx, copied, named);
    if (own) return targetOf(tx, copied, own);
    return `${named.table.sql} is not the table that they came from. If it is the same tenant's, add --schema ${schema.name}.`;
  });
  const names = targets.map((target) => (typeof target === "string" ? "" : target.table.sql));
  const refused = new Map<CopiedRecord, string>();
  for (const record of records) {
    const misfit = record.rows.map(([table]) => targets[table]).find((target) => typeof target === "string");
    if (misfit) refused.set(record, misfit);
  }
  const writing = { tx, targets: targets as Target[], allowed };
  const accepted = (): CopiedRecord[] => records.filter((record) => !refused.has(record));
  return inSessionOf(tx, content, async () => {
    await attemptByHalves(writing, accepted(), findDue, refused);
    return { refused, names, referencesLeft: await relink(writing, accepted()) };
  });
}

/** Where one of a copy's tables goes back to, or why the copy no longer fits it. */
async function targetOf(tx: Sql, copied: CopiedTable, found: FoundTable | undefined): Promise<Target | string> {
  const { name, columns: names, stamps, catalog } = copied;
  if (!found) return `There is no table ${name} any more.`;
  const types = await existingTypes(tx, catalog?.types ?? []);
  const columns: CopiedColumn[] = [];
  for (const [index, copiedName] of names.entries()) {
    const [column, type = ""] = [found.columns[index], catalog?.types[index]];
    if (!column) return `${found.table.sql} has no column ${copiedName} any more. Add it back for the restore.`;
    columns.push({ ...column, copiedName, copiedType: types.has(type) ? type : undefined });
  }
  return { table: found.table, columns, stamps };
}

async function attemptByHalves(
  writing: WritingBack,
  records: readonly CopiedRecord[],
  findDue: DueCheck,
  refused: Map<CopiedRecord, string>,
): Promise<void> {
  let [restored, pending] = [0, [records]];
  const failed = new Map<CopiedRecord, string>();
  for (let part = pending.pop(); part; part = pending.pop()) {
    const these = part;
    try {
      if (these.length > 0) await withSavepoint(writing.tx, () => attempt(writing, these, findDue));
      restored += these.length;
    } catch (error) {
      if (error instanceof Refused) {
        for (const [record, cause] of error.causes) refused.set(record, cause);
        pending.push(these.filter((record) => !error.causes.has(record)));
      } else {
        const [cause, half] = [causeOf(error), Math.ceil(these.length / 2)];
        if (these.length > 1) pending.push(these.slice(half), these.slice(0, half));
        else failed.set(these[0] as CopiedRecord, cause);
      }
    }
    // One record may have needed another that came after it.
    if (pending.length === 0 && restored > 0 && failed.size > 0) {
      [restored, pending] = [0, [[...failed.keys()]]];
      failed.clear();
    }
  }
  for (const [record, cause] of failed) refused.set(record, cause);
}

async function attempt(writing: WritingBack, records: readonly CopiedRecord[], findDue: DueCheck): Promise<void> {
  const isCleared = records[0]?.rows[0]?.[3] !== undefined;
  const recordOf = new Map(
    records.flatMap((record) => record.rows.filter((row) => isCleared || !row[3]).map((row) => [row, record] as const)),
  );
  const refusal = new Refused();
  const { causes } = refusal;
  const placed = new Map<RowKey, CopiedRecord>();
  for (const [row, result] of await (isCleared ? reverse : reinsert)(writing, [...recordOf.keys()])) {
    const record = recordOf.get(row) as CopiedRecord;
    if ("key" in result) placed.set(result.key, record);
    else causes.set(record, result.cause);
  }
  for (const [row, policy] of await findDue(writing.tx, [...placed.keys()]))
    causes.set(placed.get(row) as CopiedRecord, `Policy ${policy} would destroy it again. Mend or suspend that first.`);
  if (causes.size > 0) throw refusal;
}

/** Points rows that stayed at their restored parents again, where nothing has been written since. Returns how many it could not. */
async function relink(writing: WritingBack, records: readonly CopiedRecord[]): Promise<number> {
  const changed = records.flatMap(({ rows }) => rows.slice(1).filter((row) => row[3]));
  let left = changed.length;
  for (const rows of Map.groupBy(changed, (row) => JSON.stringify([row[0], row[3]])).values()) {
    const results = await withSavepoint(writing.tx, () => reverse(writing, rows)).catch(causeOf);
    if (typeof results !== "string") left -= [...results.values()].filter((result) => "key" in result).length;
  }
  return left;
}

/** Says why a record cannot go back, without the error's text, which can quote the row. Rethrows other errors. */
function causeOf(error: unknown): string {
  if (error instanceof SideEffect) return error.message;
  const code = sqlState(error) ?? "";
  if (!/^(22|23|P0|0A|27|44|42846)/.test(code)) throw error;
  const { constraint = "a constraint" } = error as { constraint?: string };
  if (code === "23505") return `Another row has its key (${constraint}).`;
  if (code === "23503") return `A row that it refers to is not there (${constraint}).`;
  if (code.startsWith("23")) return `It breaks ${constraint}.`;
  return `A trigger or a changed type refuses it (SQLSTATE ${code}).`;
}
