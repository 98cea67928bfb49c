import { PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { Identities, Purpose } from "../../../expiry/reporting.ts";
import { liveMap } from "../../../rules/mapPolicies.ts";
import { pinOf } from "../../../rules/people.ts";
import { policiesOf, type Rules } from "../../../rules/rules.ts";
import { readingCatalogOnce } from "../catalog/reading.ts";
import type { Column, Relation } from "../catalog/relations.sql.ts";
import { describeRelation, primaryKeyOf, resolveTables } from "../catalog/relations.sql.ts";
import { asUnusable, Unusable } from "../catalog/requirements.ts";
import { identifyInMap } from "../map/identities.ts";
import { pinRows } from "../map/owning.ts";
import { readMap, readWholeMap } from "../map/read.ts";
import { specOf } from "../plan/plan.ts";
import { beginInspecting } from "../plan/selection.ts";
import { asHoldsCompare, isText, NO_SUBJECTS, SubjectMatcher, subjectOf } from "../plan/subjects.ts";
import { type SubjectValues, subjectColumns } from "../scan/rows.sql.ts";
import { hasSubject } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import { ambiguityOf } from "./ambiguity.ts";

/** An identifier that more rows than this have in one table is a column of someone's rows, and not of the person's own. */
const MOST_PEOPLE = 100;

/** Looks people up in the map, and where policies' `subjects` say that they are. */
export async function identify(
  { store, rules }: Snapshot,
  subjects: readonly string[],
  purpose: Purpose,
): Promise<Identities> {
  if (subjects.length === 0 || policiesOf(rules, "table").length === 0) return { pins: new Map() };
  async function find(tx: Sql): Promise<Identities> {
    const map = purpose === "hold" ? await readMap(tx, rules) : liveMap(rules) && (await readWholeMap(tx, rules));
    const broken = map?.broken.find(({ hasPeople }) => hasPeople);
    if (broken) throw broken.cause;
    const { pins, doubt } = map
      ? await identifyInMap(tx, map, subjects, purpose)
      : { pins: new Map<string, string[]>(), doubt: undefined };
    if (purpose === "erasure")
      return { pins, doubt: doubt ?? (await ambiguityOf(tx, rules, [...subjects, ...[...pins.values()].flat()])) };
    for (const column of await identifierColumns(readingCatalogOnce(tx), rules))
      for (const { subject, keys } of await findPeople(tx, column, subjects)) {
        // A copy of a row may know its table by a name or an oid that it no longer has, though seldom both.
        const own = keys.flatMap((key) => [pinOf(String(column.table.oid), key), pinOf(column.table.sql, key)]);
        pins.set(subject, [...(pins.get(subject) ?? []), ...own]);
      }
    return { pins };
  }
  return store.database.transaction(find, PATIENT_LIMITS);
}

export async function pinRowsInMap(tx: Sql, { rules }: Snapshot, accounts: readonly string[]): Promise<string[]> {
  const map = liveMap(rules) && (await readWholeMap(tx, rules));
  return map ? pinRows(tx, map, accounts) : [];
}

/** A text column that has accounts, in a table whose rows have another key. */
interface IdentifierColumn {
  table: Relation;
  column: Column;
  key: Column;
  /** It is unique, or other rows look their account up in it. In any other column, only an e-mail address stands for a person. */
  namesPeople: boolean;
}

async function identifierColumns(sql: Sql, rules: Rules): Promise<IdentifierColumn[]> {
  const specs = policiesOf(rules, "table")
    .flatMap((policy) => specOf(policy) ?? [])
    .filter(({ subjects }) => subjects.accounts.length > 0);
  if (specs.length === 0) return [];
  const inspecting = await beginInspecting(sql, rules.namespace);
  const oids = await resolveTables(
    sql,
    specs.map(({ name }) => name),
  );
  const found = new Map<string, IdentifierColumn>();
  for (const [index, oid] of oids.entries()) {
    const own = oid === undefined ? undefined : await describeRelation(sql, oid);
    for (const name of specs[index]?.subjects.accounts ?? []) {
      // A policy that does not fit its table destroys nothing meanwhile.
      const subject = own && (await subjectOf(inspecting, own, "accounts", name).catch(asUnusable));
      if (!own || !subject || subject instanceof Unusable) continue;
      const { column, via } = subject;
      const table = via?.table ?? own;
      const [key, ...more] = primaryKeyOf(table);
      if (
        !key ||
        more.length > 0 ||
        key.name === column.name ||
        !isText(column) ||
        !table.canSelect ||
        !table.canUseSchema
      )
        continue;
      const id = `${table.oid} ${column.name}`;
      const namesPeople = found.get(id)?.namesPeople || via !== undefined || (await isUnique(sql, table, column));
      found.set(id, { table, column, key, namesPeople });
    }
  }
  return [...found.values()];
}

async function isUnique(sql: Sql, { oid }: Relation, { number }: Column): Promise<boolean> {
  const text = "SELECT FROM pg_index WHERE indrelid = $1 AND indisunique AND indnkeyatts = 1 AND indkey[0] = $2";
  return (await sql.query(text, [oid, number])).length > 0;
}

async function findPeople(
  tx: Sql,
  { table, column, key, namesPeople }: IdentifierColumn,
  named: readonly string[],
): Promise<{ subject: string; keys: string[] }[]> {
  const accounts = named.filter((account) => namesPeople || account.includes("@"));
  if (accounts.length === 0) return [];
  const matcher = await SubjectMatcher.of(tx, [asHoldsCompare({ kind: "accounts", column })], {
    ...NO_SUBJECTS,
    accounts,
  });
  const [subjects, parameters] = [matcher.columns, new Parameters()];
  const groups = await tx.query<SubjectValues & { keys: string[] }>(
    `SELECT s0, array_agg(key) AS keys FROM (SELECT t.${key.sql}::text AS key${subjectColumns(subjects, "t", parameters)}
       FROM ${table.sql} t WHERE ${hasSubject({ subjects }, matcher.values(), parameters)}) found GROUP BY 1 HAVING count(*) <= ${MOST_PEOPLE}`,
    parameters.values,
  );
  return groups.flatMap((group) =>
    matcher.subjectsOn(group).accounts.map((subject) => ({ subject, keys: group.keys })),
  );
}
