import { type Column, PROTECTED_SCHEMA, type Relation } from "../../store/table/catalog.ts";
import { bytesOf } from "../../store/table/counts.ts";
import { Unfit } from "./unfit.ts";

/** A table up to this size may be scanned. */
const SMALL_BYTES = 4 * 1024 * 1024;

/** What a role needs on a table that it deletes from. Postgres asks for UPDATE on some column to lock a row; Lapse never updates. */
export function grantsFor(table: Relation, lockColumn: Column | undefined, role: string): string[] {
  return [
    `GRANT USAGE ON SCHEMA ${table.schemaSql} TO ${role};`,
    `GRANT SELECT, DELETE, UPDATE (${(lockColumn ?? table.columns[0])?.sql}) ON ${table.sql} TO ${role};`,
  ];
}

/** The statements that give a large table an index on one of these columns. A partitioned parent refuses CONCURRENTLY. */
export function indexesFor(table: Relation, columns: readonly Column[]): string[] {
  const lacking = table.leaves.filter(({ indexed }) => !columns.some(({ name }) => indexed.includes(name)));
  if (bytesOf({ ...table, leaves: lacking }) <= SMALL_BYTES) return [];
  const list = `(${columns.map(({ sql }) => sql).join(", ")});`;
  // The last adopts the partitions' indexes without building anything, and covers partitions made later.
  return [
    ...lacking.map(({ sql }) => `CREATE INDEX CONCURRENTLY ON ${sql} ${list}`),
    ...(table.kind === "p" ? [`CREATE INDEX ON ${table.sql} ${list}`] : []),
  ];
}

/** Throws unless this is a kind of table that Lapse may delete from. */
export function requireOrdinary(table: Relation): void {
  if (PROTECTED_SCHEMA.test(table.schema))
    throw new Unfit("ProtectedTable", `${table.sql} belongs to Lapse or to Postgres itself.`);
  if (!["r", "p"].includes(table.kind) || table.leaves.some(({ kind }) => kind !== "r")) {
    throw new Unfit(
      "NotATable",
      `${table.sql} is not an ordinary or partitioned table, or has a foreign partition. Name the table that holds the rows.`,
    );
  }
}

/** Throws unless the role sees all the table's rows, and Postgres will let it delete them. */
export function requireDeletable(table: Relation, lockColumn: Column | undefined, role: string): void {
  if (!(table.canUseSchema && table.canSelect && table.canDelete && table.canLock)) {
    throw new Unfit(
      "MissingGrant",
      `Lapse's role may not delete from ${table.sql}. Run: ${grantsFor(table, lockColumn, role).join(" ")}`,
    );
  }
  if (table.hidesRows)
    throw new Unfit(
      "RowSecurity",
      `Row-level security may hide rows of ${table.sql} from Lapse. Run: ALTER ROLE ${role} BYPASSRLS;`,
    );
  if (table.hasDeleteRule)
    throw new Unfit(
      "DeleteRule",
      `A rule rewrites deletes on ${table.sql}, so Lapse cannot tell what one would do. Use a trigger in its place.`,
    );
  const unnamed = table.leaves
    .filter(({ lacksIdentity }) => lacksIdentity)
    .map(({ sql }) => `ALTER TABLE ${sql} REPLICA IDENTITY FULL;`);
  if (unnamed.length > 0) {
    throw new Unfit(
      "NoReplicaIdentity",
      `${table.sql} is published for replication and has no replica identity. Add a primary key, or run: ${unnamed.join(" ")}`,
    );
  }
}
