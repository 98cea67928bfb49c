// A copy of one person's row can have another's with it, such as a comment under a post. An erasure has to find those too.

import type { Sql } from "../../../db/database.ts";
import type { CopyFacts } from "../../../rules/facts.ts";
import type { Policy, Rules } from "../../../rules/rules.ts";
import { policiesOf } from "../../../rules/rules.ts";
import { dependentTables } from "../../../rules/tablePolicy.ts";
import { findColumn } from "../catalog/columns.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import type { Relation } from "../catalog/relations.sql.ts";
import { areKin, describeRelation, resolveTables } from "../catalog/relations.sql.ts";
import { specOf } from "../plan/admit.ts";
import { readClaims } from "../plan/claims.sql.ts";
import type { SubjectColumn } from "../plan/plan.ts";
import { NO_SUBJECTS, SubjectMatcher } from "../plan/subjects.ts";
import type { SubjectValues } from "../scan/rows.sql.ts";
import { subjectColumns } from "../scan/rows.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import type { Texts } from "./undo/format.ts";

export type Owners = CopyFacts["owners"];

/** A column whose value says that a row is an account's, under a policy that an open erasure reaches. */
interface AccountColumn {
  policyId: number;
  table: Relation;
  name: string;
  /** The policy's own column, which decides how values compare. */
  subject: SubjectColumn;
}

/** Finds the erased accounts that copied rows belong to: by a policy's account columns, and by foreign keys to those from its `cascade`. */
export class OwnerFinder {
  readonly #sql: Sql;
  readonly #rules: Rules;
  readonly #columns: AccountColumn[] = [];

  private constructor(sql: Sql, rules: Rules) {
    this.#sql = sql;
    this.#rules = rules;
  }

  static async of(sql: Sql, rules: Rules): Promise<OwnerFinder> {
    const finder = new OwnerFinder(sql, rules);
    const reached = policiesOf(rules, "table").filter(({ id }) => rules.erasures.accountsIn(id).length > 0);
    for (const policy of reached) await finder.#add(policy);
    return finder;
  }

  get isIdle(): boolean {
    return this.#columns.length === 0;
  }

  /** For each of some rows of a table. `textsOf` gives their values in a column. */
  async ownersOf(table: Relation, rows: number, textsOf: (column: string) => Texts): Promise<Owners[]> {
    const owners = Array.from({ length: rows }, (): Owners[number][] => []);
    for (const { policyId, name, subject } of this.#columns.filter((each) => areKin(each.table, table.oid))) {
      const named = { ...NO_SUBJECTS, accounts: this.#rules.erasures.accountsIn(policyId) };
      const matcher = await SubjectMatcher.of(this.#sql, [subject], named);
      for (const [index, values] of (await readAs(this.#sql, matcher.columns, textsOf(name))).entries()) {
        const { accounts } = matcher.subjectsOn(values);
        if (accounts.length > 0) owners[index]?.push({ policyId, accounts });
      }
    }
    return owners;
  }

  async #add(policy: Policy): Promise<void> {
    const spec = specOf(policy);
    if (!spec) return;
    const [named, ...dependents] = await resolveTables(this.#sql, [spec.name, ...dependentTables(spec)]);
    const oid =
      named ??
      (await readClaims(this.#sql)).find(({ policyId, subjects }) => policyId === policy.id && subjects)?.relation;
    if (oid === undefined) return;
    const table = await describeRelation(this.#sql, oid);
    const keys = dependents.length > 0 ? await foreignKeysTo(this.#sql, table) : [];
    for (const column of spec.subjects.accounts.flatMap((name) => findColumn(table, name) ?? [])) {
      const about = { policyId: policy.id, subject: { kind: "accounts", column } } as const;
      this.#columns.push({ ...about, table, name: column.name });
      for (const { referredColumns, referringColumns, referring, referringRoot, onDelete } of keys) {
        const name = referringColumns[referredColumns.indexOf(column.name)];
        if (name && onDelete !== "change" && dependents.some((each) => each === referring || each === referringRoot))
          this.#columns.push({ ...about, table: await describeRelation(this.#sql, referring), name });
      }
    }
  }
}

/** What a scan would select from rows that had these texts in a subject column. A text that does not fit the column is no one's. */
async function readAs(sql: Sql, subjects: readonly SubjectColumn[], texts: Texts): Promise<SubjectValues[]> {
  const { column } = subjects[0] as SubjectColumn;
  const parameters = new Parameters();
  const type = `${column.typeSql}${column.isArray ? "[]" : ""}`;
  return sql.query(
    `SELECT true${subjectColumns(subjects, "t", parameters)} FROM (
       SELECT lapse_place, given::${type} AS ${column.sql}
         FROM unnest(lapse.as_type(${parameters.add(texts)}, ${parameters.add(type)}::regtype)) WITH ORDINALITY texts (given, lapse_place)) t ORDER BY lapse_place`,
    parameters.values,
  );
}
