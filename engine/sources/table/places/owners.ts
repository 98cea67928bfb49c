import type { Sql } from "../../../db/database.ts";
import type { CopyFacts } from "../../../rules/facts.ts";
import { isFromMap, MAP_PREFIX } from "../../../rules/mapPolicies.ts";
import { type Policy, policiesOf, type Rules } from "../../../rules/rules.ts";
import { dependentTables } from "../../../rules/tablePolicy.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import { areKin, describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { findColumn } from "../catalog/requirements.ts";
import { ownColumns } from "../map/owning.ts";
import { readMap } from "../map/read.ts";
import { readClaims } from "../plan/claims.ts";
import { type MappedTable, type SubjectColumn, specOf } from "../plan/plan.ts";
import { asErasuresCompare, asHoldsCompare, NO_SUBJECTS, SubjectMatcher } from "../plan/subjects.ts";
import { type SubjectValues, subjectColumns } from "../scan/rows.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import { CopyMatcher, type StoredSubject, type Texts } from "./copySubjects.ts";

/** A copy of one person's row can include another's, such as a comment on a post. Erasures must find those too. */
export type Owners = CopyFacts["owners"];

/** A column whose value says that a row is an account's, under a policy that an open erasure reaches. */
interface AccountColumn {
  policyId: number;
  table: Relation;
  name: string;
  /** The subject column of the policy's table, whose type decides how values compare. */
  subject: SubjectColumn;
}

/** Finds the erased accounts that copied rows belong to: by the map, a policy's account columns, and foreign keys to those from its `cascade`. */
export class OwnerFinder {
  readonly #sql: Sql;
  readonly #rules: Rules;
  readonly #columns: AccountColumn[] = [];
  readonly #mapped: { policyId: number; table: Relation; matcher: CopyMatcher }[] = [];

  private constructor(sql: Sql, rules: Rules) {
    this.#sql = sql;
    this.#rules = rules;
  }

  static async of(sql: Sql, rules: Rules): Promise<OwnerFinder> {
    const finder = new OwnerFinder(sql, rules);
    const reached = policiesOf(rules, "table").filter(({ id }) => rules.erasures.accountsIn(id).length > 0);
    const map = reached.some(isFromMap) ? await readMap(sql, rules) : undefined;
    for (const policy of reached) {
      const mapped = map?.tables.find(({ name }) => MAP_PREFIX + name === policy.name);
      if (mapped) finder.#addMapped(policy, mapped);
      else if (!isFromMap(policy)) await finder.#add(policy);
    }
    return finder;
  }

  get isIdle(): boolean {
    return this.#columns.length + this.#mapped.length === 0;
  }

  /** The columns of a table by which it finds owners. */
  subjectsOf({ oid }: Relation): SubjectColumn[] {
    return this.#columns.flatMap(({ table, name, subject }) =>
      areKin(table, oid)
        ? { ...subject, column: { ...subject.column, sql: findColumn(table, name)?.sql ?? name } }
        : [],
    );
  }

  /** The erased owners of each of `rows` copied rows. `textsOf` gives their values in a column. */
  async ownersOf(
    table: Relation,
    rows: number,
    textsOf: (column: string) => Texts,
    loosely = false,
  ): Promise<Owners[]> {
    const owners = Array.from({ length: rows }, (): Owners[number][] => []);
    for (const { policyId, name, subject } of this.#columns.filter((each) => areKin(each.table, table.oid))) {
      const named = { ...NO_SUBJECTS, accounts: this.#rules.erasures.accountsIn(policyId) };
      const compared = loosely && !subject.column.isExact ? [asHoldsCompare(subject)] : asErasuresCompare(subject);
      const matcher = await SubjectMatcher.of(this.#sql, compared, named);
      for (const [index, values] of (await readAs(this.#sql, matcher.columns, textsOf(name))).entries()) {
        const { accounts } = matcher.subjectsOn(values);
        if (accounts.length > 0) owners[index]?.push({ policyId, accounts });
      }
    }
    return owners;
  }

  /** The same by the owners that the row had, through other tables of the map, when it was copied. Those rows may have gone since. */
  async earlierOwnersOf(table: Relation, stored: readonly StoredSubject[], loosely: boolean): Promise<Owners> {
    const byWay = stored.flatMap((each) => (each.identifier && !each.isOwn ? { ...each, isAccount: false } : []));
    const owners: Owners[number][] = [];
    for (const { policyId, matcher } of this.#mapped.filter((each) => areKin(each.table, table.oid))) {
      const accounts = await matcher.ownersOn(byWay, loosely);
      if (accounts.length > 0) owners.push({ policyId, accounts });
    }
    return owners;
  }

  #addMapped({ id: policyId }: Policy, mapped: MappedTable): void {
    const { table, person } = mapped;
    const accounts = this.#rules.erasures.accountsIn(policyId);
    this.#mapped.push({ policyId, table, matcher: new CopyMatcher(this.#sql, { ...NO_SUBJECTS, accounts }) });
    // A person who is only in a copy could not be looked up, so their identifiers count here too.
    const identifiers = person?.identifiers.filter(({ isAccount }) => !isAccount) ?? [];
    for (const subject of [...ownColumns(mapped), ...identifiers])
      if (!subject.column.parts) this.#columns.push({ policyId, table, name: subject.column.name, subject });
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

/** The subject values that a scan would read from rows with these texts. A text of the wrong type matches no one. */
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
