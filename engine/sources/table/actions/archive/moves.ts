// Pairs each table that a policy deletes from with its archive, or says why a row could not be moved whole.

import { one, type Sql } from "../../../../db/database.ts";
import type { TableSpec } from "../../../../rules/tablePolicy.ts";
import { areKin, describeRelation, type Relation, resolveTables } from "../../catalog/relations.sql.ts";
import { asUnusable, findColumn, grantsOf, requireUsable, Unusable } from "../../catalog/requirements.ts";
import { keyIndexesFor } from "../../plan/indexes.ts";
import type { Archiving, ForeignKey, Move } from "../../plan/plan.ts";
import type { Checking } from "../action.ts";
import { columnFixes } from "./columns.ts";
import { ARCHIVE_USE, archiveStatements } from "./ddl.ts";

interface Facts {
  hasTriggers: boolean;
  hasInsertRule: boolean;
  unlogged: string[];
  /** The columns that an insert has to give a value. */
  required: string[];
}

export async function planMoves(checking: Checking, spec: TableSpec, keys: readonly ForeignKey[]): Promise<Archiving> {
  const moves: Move[] = [];
  const trouble = await addMoves(checking, spec, keys, moves).catch(asUnusable);
  // The moves stay, so that a change to their tables is noticed.
  return { moves, ...(trouble && { trouble }) };
}

async function addMoves(
  checking: Checking,
  spec: TableSpec,
  keys: readonly ForeignKey[],
  moves: Move[],
): Promise<undefined> {
  const { tx, table, role } = checking;
  const deleting = keys.filter(({ effect }) => effect === "delete");
  const named = await archiveNames(tx, spec, table, deleting);
  const lookUps = (from: Relation): string[][] => [
    ...deleting.flatMap((key) => (key.from === from ? [key.columns] : [])),
    ...(from === table ? spec.subjects.accounts : []).flatMap((name) => (findColumn(from, name) ? [[name]] : [])),
  ];
  const [missing, facts] = [[] as [Relation, string][], new Map<Move, Facts>()];
  for (const [from, name] of named) {
    const [oid] = await resolveTables(tx, [name]);
    if (oid === undefined) missing.push([from, name]);
    else {
      const [to, own] = [await describeRelation(tx, oid), await readFacts(tx, oid)];
      const move = { from, to, columns: from.columns, hasTriggers: own.hasTriggers };
      moves.push(move);
      facts.set(move, own);
    }
  }
  if (missing.length > 0) {
    const fixes = missing.flatMap(([from, name]) => archiveStatements(from, name, lookUps(from), role));
    const names = missing.map(([, name]) => name).join(", ");
    throw new Unusable("NoArchiveTable", `There is no archive table ${names}. Run: ${[...new Set(fixes)].join(" ")}`);
  }
  for (const move of moves) requireOwnArchive(checking, move, moves);
  requireGrants(moves, role);
  for (const [move, own] of facts) {
    await checking.requireReadable(move.to);
    await requireWholeRows(tx, move, own);
    requireUsable(move.to, ARCHIVE_USE, role);
  }
  requireFindable(spec, moves, deleting);
  return undefined;
}

/** Each table that rows are deleted from, with its archive's name as it is written. */
async function archiveNames(
  tx: Sql,
  { archive }: TableSpec,
  table: Relation,
  deleting: readonly ForeignKey[],
): Promise<Map<Relation, string>> {
  const dependents = [...new Set(deleting.map(({ from }) => from))].filter(({ oid }) => !table.family.includes(oid));
  const named = new Map([[table, archive?.table ?? ""]]);
  for (const [written, name] of Object.entries(archive?.dependents ?? {})) {
    const [oid] = await resolveTables(tx, [written]);
    const dependent = dependents.find((each) => each.oid === oid);
    if (!dependent)
      throw new Unusable(
        "ArchiveUnfit",
        `archive.dependents names ${written}, which is not a table whose rows go with the policy's own. Take it out, or list it in cascade or children.`,
      );
    named.set(dependent, name);
  }
  const lacking = dependents.filter((each) => !named.has(each)).map(({ sql }) => sql);
  if (lacking.length === 0) return named;
  throw new Unusable(
    "NoArchiveTable",
    `Rows of ${lacking.join(", ")} would be deleted with their parent, and not archived. Give each table an archive in archive.dependents.`,
  );
}

/** An archive inherits the subjects of one table, which is itself no archive. */
function requireOwnArchive({ inheritance }: Checking, move: Move, moves: readonly Move[]): void {
  const { from, to } = move;
  const refuse = (message: string): Unusable => new Unusable("ArchiveUnfit", message);
  const { lineages } = inheritance;
  if (moves.some((each) => areKin(to, each.from.oid)) || lineages.some(({ sourceOid }) => areKin(to, sourceOid)))
    throw refuse(`Rows are moved out of ${to.sql}, so it cannot be an archive. Name another table.`);
  if (lineages.some(({ oid }) => areKin(from, oid)))
    throw refuse(`${from.sql} is an archive, whose rows cannot be moved to a further table. Use archive.target.`);
  const rival =
    moves.find((each) => each !== move && areKin(to, each.to.oid))?.from.sql ??
    lineages.find(({ oid, sourceOid }) => areKin(to, oid) && sourceOid !== undefined && sourceOid !== from.oid)?.of;
  if (rival) throw refuse(`${to.sql} is the archive of ${rival}. Give ${from.sql} an archive of its own.`);
}

function requireGrants(moves: readonly Move[], role: string): void {
  const closed = moves
    .map(({ to }) => to)
    .filter((to) => !(to.canUseSchema && to.canSelect && to.canInsert && to.canDelete && to.canLock));
  if (closed.length === 0) return;
  const grants = new Set(closed.flatMap((to) => grantsOf(to, ARCHIVE_USE, role)));
  throw new Unusable(
    "MissingGrant",
    `Lapse's role may not archive to, and erase from, ${closed.map(({ sql }) => sql).join(", ")}. Run: ${[...grants].join(" ")}`,
  );
}

async function requireWholeRows(tx: Sql, { from, to }: Move, facts: Facts): Promise<void> {
  const refuse = (message: string): Unusable => new Unusable("ArchiveUnfit", message);
  if (facts.hasInsertRule)
    throw refuse(`A rule rewrites inserts on ${to.sql}, so Lapse cannot tell where a row would go. Drop the rule.`);
  if (facts.unlogged.length > 0)
    throw refuse(
      `A crash would empty ${to.sql}. Run: ${facts.unlogged.map((sql) => `ALTER TABLE ${sql} SET LOGGED;`).join(" ")}`,
    );
  for (const oid of from.kind === "r" ? from.family : []) {
    const child = await describeRelation(tx, oid);
    if (child.columns.length > from.columns.length)
      throw refuse(`${child.sql} has columns that ${from.sql} lacks, which would be lost. Archive each table apart.`);
  }
  const fixes = columnFixes(from, to);
  if (fixes.length > 0)
    throw new Unusable(
      "ArchiveColumns",
      `${to.sql} cannot take every value of ${from.sql}, so no row is moved. Run: ${fixes.join(" ")}`,
    );
  const unfilled = to.columns.filter(
    ({ name }) => facts.required.includes(name) && !from.columns.some((column) => column.name === name),
  );
  if (unfilled.length > 0)
    throw new Unusable(
      "ArchiveColumns",
      `${to.sql} needs values that ${from.sql} does not have. Give those columns a default, or run: ${unfilled.map(({ sql }) => `ALTER TABLE ${to.sql} ALTER ${sql} DROP NOT NULL;`).join(" ")}`,
    );
}

/** Holds and erasures have to find rows in the archive as they do in the table. */
function requireFindable({ subjects }: TableSpec, moves: readonly Move[], deleting: readonly ForeignKey[]): void {
  const { from, to } = moves[0] as Move;
  if (to.primaryKey.length === 0 && subjects.accounts.some((name) => !findColumn(from, name)))
    throw new Unusable(
      "ArchiveUnfit",
      `A row's account is in another table, so an erasure has to know rows of ${to.sql} by a key. Give it a primary key.`,
    );
  const indexes = moves.flatMap((move) =>
    deleting.flatMap((key) => (key.from === move.from ? keyIndexesFor(move.to, key.columns) : [])),
  );
  if (indexes.length > 0)
    throw new Unusable(
      "MissingIndex",
      `An erasure would scan a large archive, so no more rows are moved. Run these, one at a time: ${[...new Set(indexes)].join(" ")}`,
    );
}

function readFacts(tx: Sql, oid: number): Promise<Facts> {
  return one(
    tx,
    `WITH parts AS (SELECT $1::oid AS part UNION SELECT relid FROM pg_partition_tree($1::oid))
     SELECT EXISTS (SELECT FROM parts JOIN pg_trigger ON tgrelid = part) AS "hasTriggers",
            EXISTS (SELECT FROM pg_rewrite WHERE ev_class = $1::oid AND ev_type = '3') AS "hasInsertRule",
            ARRAY(SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM parts JOIN pg_class ON oid = part
                   WHERE relkind = 'r' AND relpersistence <> 'p') AS unlogged,
            ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND attnotnull AND NOT atthasdef AND attidentity = '') AS required`,
    [oid],
  );
}
