// How an erasure reaches rows. In a map it goes down from the person, and pins the keys of each table's rows for the tables
// below. So every table is searched by its own columns, through their indexes, and also once the rows above have gone.

import type { Sql } from "../../../db/database.ts";
import { count } from "../../../rules/count.ts";
import { ACCOUNT, pinOf } from "../../../rules/people.ts";
import { Unusable } from "../catalog/requirements.ts";
import {
  type Belonging,
  type Hop,
  type MappedTable,
  partsOfKey,
  type SubjectColumn,
  type TablePlan,
} from "../plan/plan.ts";
import { asErasuresCompare, NO_SUBJECTS, SubjectMatcher } from "../plan/subjects.ts";
import { hasSubject, isUncleared, joins, subjectValue } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import { isPersonKey } from "./links.ts";
import type { MapPlan } from "./read.ts";

/** A person with more rows than this to pin is refused. */
const MOST_PINS = 1_000_000;

/** SQL tests of the row `t`, for some accounts. */
export interface Owning {
  /** No row can pass. */
  isEmpty: boolean;
  /** It has one of the accounts, or a key that is pinned. */
  isOwn(parameters: Parameters): string;
  /** It is also not shared with someone who stays, and its parent has not become someone else's. */
  isTaken(parameters: Parameters): string;
}

function pinNameOf({ mapped, column }: NonNullable<Belonging["parent"]>): string {
  return `${mapped.name}.${column.name}`;
}

export function subjectOfLink({ column, identifier, parent }: Belonging): SubjectColumn {
  if (!parent) return { kind: "accounts", column, identifier, isAccount: identifier === ACCOUNT };
  const kind = isPersonKey(parent) ? parent.mapped.person?.key.identifier : undefined;
  return { kind: "accounts", column, identifier: kind, pinsOf: [pinNameOf(parent)] };
}

/** In JSON with no path, any number could be taken for a key. */
function erases({ column }: Belonging): boolean {
  return !column.type.startsWith("json") || column.path !== undefined;
}

/** A plain account counts as a key only once it has been resolved to one kind of person. */
function keyColumn({ person }: MappedTable): SubjectColumn[] {
  return person ? [{ ...person.key, isAccount: false }] : [];
}

/** The table's own columns by which an erasure finds its rows. */
export function ownColumns(mapped: MappedTable): SubjectColumn[] {
  return [...keyColumn(mapped), ...mapped.links.filter(erases).map(subjectOfLink)];
}

async function testOf(
  sql: Sql,
  columns: readonly SubjectColumn[],
  accounts: readonly string[],
): Promise<Pick<Owning, "isEmpty" | "isOwn">> {
  const matcher = await SubjectMatcher.of(sql, columns, { ...NO_SUBJECTS, accounts });
  const values = matcher.values();
  return {
    isEmpty: matcher.isEmpty,
    isOwn: (parameters) => hasSubject({ subjects: matcher.columns }, values, parameters),
  };
}

export function ownRowsOf(
  sql: Sql,
  mapped: MappedTable,
  accounts: readonly string[],
): Promise<Pick<Owning, "isEmpty" | "isOwn">> {
  return testOf(sql, ownColumns(mapped).flatMap(asErasuresCompare), accounts);
}

export async function owningOf(
  sql: Sql,
  plan: Pick<TablePlan, "mapped" | "accounts">,
  accounts: readonly string[],
): Promise<Owning> {
  if (plan.mapped) return owningInMap(sql, plan.mapped, accounts);
  const own = await testOf(sql, plan.accounts, accounts);
  return { ...own, isTaken: own.isOwn };
}

type Test = Owning["isOwn"];

export async function owningInMap(sql: Sql, mapped: MappedTable, accounts: readonly string[]): Promise<Owning> {
  const tests: Test[] = [(await testOf(sql, keyColumn(mapped).flatMap(asErasuresCompare), accounts)).isOwn];
  for (const link of mapped.links.filter(erases)) {
    const { isEmpty, isOwn } = await testOf(sql, asErasuresCompare(subjectOfLink(link)), accounts);
    if (isEmpty) continue;
    const others = await othersBehind(sql, mapped, link, accounts);
    tests.push((parameters) => [isOwn, ...others].map((test) => test(parameters)).join(" AND NOT "));
  }
  const isTaken: Test = (parameters) => `(${tests.map((test) => `(${test(parameters)})`).join(" OR ")})`;
  return { ...(await ownRowsOf(sql, mapped, accounts)), isTaken };
}

/** Tests that are true where a row of someone else's is at the other end of the link. */
async function othersBehind(
  sql: Sql,
  { sharers }: MappedTable,
  link: Belonging,
  accounts: readonly string[],
): Promise<Test[]> {
  // Inside it, `t` is the other table's row, and `near` is ours.
  const exists = ({ table }: Pick<Hop, "table">, join: string, test: string): string =>
    `EXISTS (SELECT FROM (SELECT t.*) near WHERE EXISTS (SELECT FROM ${table.sql} t WHERE ${join} AND ${test}))`;
  if (link.isReversed)
    return Array.fromAsync(sharers, async (sharer): Promise<Test> => {
      const { mapped, comparisons } = sharer;
      const own = mapped && (await ownRowsOf(sql, mapped, accounts));
      return (parameters) =>
        exists(
          sharer,
          joins(comparisons, "near", "t", "down"),
          own ? isAnothers(mapped, own.isOwn(parameters)) : "true",
        );
    });
  const { mapped, comparisons } = link.parent ?? {};
  if (!mapped || !comparisons || mapped.links.length === 0) return [];
  const { isTaken } = await owningInMap(sql, mapped, accounts);
  return [
    (parameters) => exists(mapped, joins(comparisons, "t", "near", "up"), isAnothers(mapped, isTaken(parameters))),
  ];
}

/** A row that has been cleared, or whose links are all empty, is nobody's. */
function isAnothers({ person, links, clear }: MappedTable, isOurs: string): string {
  const columns = links.flatMap(({ column }) => partsOfKey(column)).map(({ sql }) => `t.${sql}`);
  return `${isOurs} IS NOT TRUE AND ${isUncleared(clear)}${person ? "" : ` AND num_nonnulls(${columns.join(", ")}) > 0`}`;
}

/** Goes down the map from these accounts, and returns the pins that lead to the rest of their rows. */
export async function pinRows(tx: Sql, { tables }: MapPlan, accounts: readonly string[]): Promise<string[]> {
  const known = new Set(accounts);
  const given = known.size;
  const parents = Map.groupBy(
    tables.flatMap(({ links }) => links.flatMap(({ parent }) => parent ?? [])),
    ({ mapped }) => mapped,
  );
  for (const mapped of tables) {
    const needed = (parents.get(mapped) ?? []).filter((parent) => !isPersonKey(parent) || mapped.links.length > 0);
    const columns = new Map(needed.map((parent) => [pinNameOf(parent), parent.column]));
    const own = columns.size > 0 ? await ownRowsOf(tx, mapped, [...known]) : undefined;
    if (!own || own.isEmpty) continue;
    const parameters = new Parameters();
    const lists = [...columns.values()].map(
      (column) => `array_agg(DISTINCT ${subjectValue({ kind: "accounts", column }, "t", parameters)})`,
    );
    const [found] = await tx.query<{ keys: ((string | null)[] | null)[] }>(
      `SELECT json_build_array(${lists.join(", ")}) AS keys FROM (SELECT * FROM ${mapped.table.sql} t WHERE ${own.isOwn(parameters)} LIMIT ${MOST_PINS + 1}) t HAVING count(*) <= ${MOST_PINS}`,
      parameters.values,
    );
    if (!found)
      throw new Unusable(
        "TooManyRows",
        `These people have more than ${count(MOST_PINS)} rows in ${mapped.table.sql}, which other tables refer to.`,
      );
    for (const [index, name] of [...columns.keys()].entries())
      for (const key of found.keys[index] ?? []) if (key) known.add(pinOf(name, key));
  }
  return [...known].slice(given);
}
