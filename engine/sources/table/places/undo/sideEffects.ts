import type { Sql } from "../../../../db/database.ts";
import { checkDeferred } from "../../../../db/transactions.sql.ts";
import type { Relation } from "../../catalog/relations.sql.ts";
import { triggersOn } from "../../catalog/triggers.sql.ts";
import { type RowKey, rowsIn } from "../../sql/locations.sql.ts";
import { countWrites, type TableWrites } from "./putBack.sql.ts";

/** The transaction has changed more than the rows that it put back. */
export class SideEffect extends Error {}

export interface Writing {
  tables: readonly Relation[];
  write: "insert" | "update";
  /** The tables to which the user lets triggers write. */
  allowed: readonly number[];
}

/** Runs `work`, which returns the rows that it wrote. Throws if Postgres has counted any other write meanwhile. */
export async function withoutSideEffects(
  tx: Sql,
  { tables, write, allowed }: Writing,
  work: () => Promise<RowKey[]>,
): Promise<void> {
  const before = new Map((await countWrites(tx)).map((counts) => [counts.relation, counts]));
  const rows = await work();
  await checkDeferred(tx);
  const byTable = Map.groupBy(await countWrites(tx), ({ root }) => root);
  const written: string[] = [];
  for (const [root, parts] of byTable) {
    const added = (field: keyof Pick<TableWrites, "inserted" | "updated" | "deleted" | "isRewritten">): number =>
      parts.reduce((sum, part) => sum + Number(part[field]) - Number(before.get(part.relation)?.[field] ?? 0), 0);
    const own = rowsIn(
      rows,
      parts.map(({ relation }) => relation),
    ).length;
    // An update that moves a row to another partition counts as a delete and an insert.
    const moved = write === "update" ? added("inserted") : 0;
    const isOwn = added("inserted") + added("updated") <= own && added("deleted") === moved && !added("isRewritten");
    if (!isOwn && !allowed.includes(root)) written.push(parts[0]?.name ?? "");
  }
  const isUncounted = rows.length > 0 && byTable.size === 0 && tables.some(({ hasUserTriggers }) => hasUserTriggers);
  if (written.length === 0 && !isUncounted) return;
  const names = await triggersIn(tx, tables, write);
  throw new SideEffect(
    isUncounted
      ? `With track_counts off, Lapse cannot see what these triggers would change: ${names}. Disable them for the restore.`
      : `One of these triggers would also change ${written.join(", ")}: ${names}. Disable it for the restore, or pass --allow-writes-to ${written.join(" ")}`,
  );
}

export async function triggersIn(tx: Sql, tables: readonly Relation[], write: Writing["write"]): Promise<string> {
  const names = await Array.fromAsync(tables, async (table) =>
    (await triggersOn(tx, table, write)).map(({ name }) => `${name} on ${table.sql}`),
  );
  return [...new Set(names.flat())].join(", ") || "none that Lapse can see";
}
