import type { Sql } from "../../../db/database.ts";
import { isFromMap } from "../../../rules/mapPolicies.ts";
import { isOptedIn } from "../../../rules/reach.ts";
import { policiesOf, type Rules } from "../../../rules/rules.ts";
import { type Column, primaryKeyOf, type Relation } from "../catalog/relations.sql.ts";
import type { TablePlan } from "../plan/plan.ts";
import { prepare } from "../plan/prepare.ts";
import { NO_SUBJECTS, SubjectMatcher } from "../plan/subjects.ts";
import { type SubjectValues, subjectColumns } from "../scan/rows.sql.ts";
import { hasSubject, rowIdentity } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";

/** A row that stands for a person, and the account by which it was found. */
interface Person {
  account: string;
  table: string;
  key: string;
}

/** Set if one account stands for several people under the policies, such as a customer and an employee who have the same number. */
export async function ambiguityOf(tx: Sql, rules: Rules, accounts: readonly string[]): Promise<string | undefined> {
  const policies = policiesOf(rules, "table").filter((policy) => isOptedIn(policy) && !isFromMap(policy));
  const people = await Array.fromAsync(policies, async (policy) =>
    peopleNamed(tx, (await prepare(tx, policy, rules, false)).plan, accounts),
  );
  for (const same of Map.groupBy(people.flat(), ({ account }) => account).values()) {
    const { size } = new Set(same.map(({ table, key }) => `${table} ${key}`));
    const tables = [...new Set(same.map(({ table }) => table))].sort();
    if (size > 1) return `one account stands for ${size} people, in ${tables.join(" and ")}`;
  }
  return undefined;
}

/** The rows that stand for a person: one whose own key is the account, and one in which others look up an e-mail address. */
async function peopleNamed(tx: Sql, plan: TablePlan, accounts: readonly string[]): Promise<Person[]> {
  const people: Person[] = [];
  for (const subject of plan.accounts) {
    const { column, via } = subject;
    const table = via?.table ?? plan.table;
    const isKey = table.primaryKey.join() === column.name && !(await refersElsewhere(tx, table, column));
    const named = accounts.filter((account) => isKey || (via && !via.refersToUs && account.includes("@")));
    if (named.length === 0) continue;
    const matcher = await SubjectMatcher.of(tx, [{ ...subject, via: undefined }], {
      ...NO_SUBJECTS,
      accounts: named,
    });
    const [subjects, parameters] = [matcher.columns, new Parameters()];
    const rows = await tx.query<SubjectValues & { key: string }>(
      `SELECT ${rowIdentity({ table, identity: primaryKeyOf(table) })} AS key${subjectColumns(subjects, "t", parameters)}
           FROM ${table.sql} t WHERE ${hasSubject({ subjects }, matcher.values(), parameters)}`,
      parameters.values,
    );
    for (const row of rows)
      for (const account of matcher.subjectsOn(row).accounts) people.push({ account, table: table.sql, key: row.key });
  }
  return people;
}

/** A table whose key is a foreign key only extends another, as a profile does a customer. */
async function refersElsewhere(sql: Sql, { family }: Relation, { number }: Column): Promise<boolean> {
  const text =
    "SELECT FROM pg_constraint WHERE contype = 'f' AND conrelid = ANY($1::oid[]) AND conkey = ARRAY[$2::int2]";
  return (await sql.query(text, [family, number])).length > 0;
}
