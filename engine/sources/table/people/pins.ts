import { PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import { type Hold, HoldIndex, pinOf } from "../../../rules/coverage.ts";
import { policiesOf, type Rules } from "../../../rules/rules.ts";
import type { Column, Relation } from "../catalog/relations.sql.ts";
import { describeRelation, primaryKeyOf, readingCatalogOnce, resolveTables } from "../catalog/relations.sql.ts";
import { asUnusable, Unusable } from "../catalog/requirements.ts";
import { specOf } from "../plan/plan.ts";
import { beginInspecting } from "../plan/selection.ts";
import { asHoldsCompare, isText, NO_SUBJECTS, SubjectMatcher, subjectOf } from "../plan/subjects.ts";
import { type SubjectValues, subjectColumns } from "../scan/rows.sql.ts";
import { hasSubject } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";

/** An identifier that more rows than this have in one table is a column of someone's rows, and not of the person's own. */
const MOST_PEOPLE = 100;

interface Pin {
  hold: string;
  relation: number;
  key: string;
}

/** Notes the people whom these holds name by an identifier that can change, so that changing it frees nothing. */
export async function pinPeople({ store, rules }: Snapshot, holds: readonly Hold[]): Promise<void> {
  if (holds.every(({ scope }) => scope.accounts.length === 0)) return;
  const find = async (tx: Sql): Promise<Pin[]> => {
    const columns = await identifierColumns(readingCatalogOnce(tx), rules);
    return (await Array.fromAsync(columns, (column) => findPeople(tx, column, holds))).flat();
  };
  const known = new Map(holds.map(({ name, pins }) => [name, new Set(pins)]));
  const found = await store.database.transaction(find, PATIENT_LIMITS);
  const fresh = found.filter(({ hold, relation, key }) => !known.get(hold)?.has(pinOf(String(relation), key)));
  if (fresh.length === 0) return;
  const text = `INSERT INTO lapse.hold_pins SELECT h.id, namespace, relation, key FROM jsonb_to_recordset($2) pin (hold text, relation oid, key text)
    JOIN lapse.holds h ON namespace = $1 AND name = hold AND released_at IS NULL ON CONFLICT DO NOTHING`;
  await store.changingRules(rules.namespace, (tx) => tx.query(text, [rules.namespace, JSON.stringify(fresh)]));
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
  holds: readonly Hold[],
): Promise<Pin[]> {
  const accounts = holds
    .flatMap(({ scope }) => scope.accounts)
    .filter((account) => namesPeople || account.includes("@"));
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
  const index = new HoldIndex(holds);
  return groups.flatMap((group) =>
    index
      .covering({ ...matcher.subjectsOn(group), acceptedAt: null })
      .filter(({ scope }) => !scope.all)
      .flatMap(({ name }) => group.keys.map((key) => ({ hold: name, relation: table.oid, key }))),
  );
}
