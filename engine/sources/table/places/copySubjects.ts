import type { Sql } from "../../../db/database.ts";
import { subjectsNamedBy } from "../../../rules/coverage.ts";
import type { CopyFacts } from "../../../rules/facts.ts";
import { SUBJECT_KINDS, type SubjectKind, type Subjects } from "../../../rules/hold.ts";
import { type Policy, policiesOf, type Rules } from "../../../rules/rules.ts";
import { dependentTables } from "../../../rules/tablePolicy.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import { areKin, describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { findColumn } from "../catalog/requirements.ts";
import { readClaims } from "../plan/claims.ts";
import { type SubjectColumn, specOf } from "../plan/plan.ts";
import {
  asErasuresCompare,
  type ColumnType,
  canonicalValues,
  NO_SUBJECTS,
  SubjectMatcher,
  textsFor,
} from "../plan/subjects.ts";
import { type SubjectValues, subjectColumns } from "../scan/rows.sql.ts";
import { Parameters } from "../sql/parameters.ts";

export type Texts = (string | null)[];

/** What a copy keeps of a subject column, so that it can be matched when its table has changed or gone. */
export interface SubjectType extends ColumnType, Pick<SubjectColumn, "kind" | "pinsOf"> {
  /** The copied row has this column itself, so an erasure can compare its exact value. */
  isOwn?: boolean;
}

export interface StoredSubject extends SubjectType {
  /** As `subjectValue` gave it. */
  value: string | string[] | null;
}

export function subjectTypeOf({
  kind,
  pinsOf,
  via,
  column: { type, typeOid, ignoresCase },
}: SubjectColumn): SubjectType {
  return { kind, pinsOf, isOwn: !via, type, typeOid, ignoresCase };
}

/** For a row whose subject columns are not known: any of its values may be any kind of subject. */
export function anyValueOf(row: Record<string, string | null>): StoredSubject[] {
  const value = Object.values(row).flatMap((text) => (text === null ? [] : [text, ...text.split(/[\s"{}[\],]+/)]));
  return SUBJECT_KINDS.flatMap((kind) =>
    ["citext", "int8", "uuid"].map((type) => ({ kind, type, typeOid: 0, ignoresCase: true, value })),
  );
}

/** Normalises a text for matching. The column's collation is unknown here, so this errs towards a match. */
function folded(text: string): string {
  return text.trim().normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

/** Types that the session which made a copy may have printed in another zone or style. */
const PRINTED_BY_SETTINGS = /^(date|timestamp(tz)?|interval|bytea|float[48])$/;

/** Finds which of some named subjects a copy has. */
export class CopyMatcher {
  readonly #sql: Sql;
  readonly #named: Subjects;
  readonly #byType = new Map<string, Map<string, string[]>>();

  constructor(sql: Sql, named: Subjects) {
    this.#sql = sql;
    this.#named = named;
  }

  /** For the subjects that holds name, and the accounts that open erasures name under these policies. */
  static heldOrErased(sql: Sql, { holds, erasures }: Rules, policyIds: readonly number[]): CopyMatcher {
    const held = subjectsNamedBy(holds.holds);
    const erased = policyIds.flatMap((id) => erasures.accountsIn(id));
    return new CopyMatcher(sql, { ...held, accounts: [...held.accounts, ...erased] });
  }

  async subjectsOn(stored: readonly StoredSubject[]): Promise<Subjects> {
    const found: Record<SubjectKind, string[]> = { accounts: [], conversations: [], records: [] };
    for (const subject of stored) {
      if (this.#named[subject.kind].length === 0) continue;
      const written = await this.#spellings(subject);
      const texts = [subject.value ?? []].flat().map((value) => value ?? "");
      const values = PRINTED_BY_SETTINGS.test(subject.type) ? await canonicalValues(this.#sql, subject, texts) : texts;
      for (const [index, value] of values.entries())
        found[subject.kind].push(...(written.get(folded(value ?? texts[index] ?? "")) ?? []));
    }
    return found;
  }

  async #spellings(type: SubjectType): Promise<Map<string, string[]>> {
    const key = [type.kind, type.type, type.pinsOf].join();
    const known = this.#byType.get(key);
    if (known) return known;
    const wanted = textsFor(type, this.#named[type.kind]);
    const values = await canonicalValues(
      this.#sql,
      { ...type, ignoresCase: false },
      wanted.map(({ text }) => text),
    );
    const spellings = Map.groupBy(
      wanted.map(({ subject }) => subject),
      (_, index) => folded(values[index] ?? wanted[index]?.text ?? ""),
    );
    this.#byType.set(key, spellings);
    return spellings;
  }
}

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

  /** The erased owners of each of `rows` copied rows. `textsOf` gives their values in a column. */
  async ownersOf(table: Relation, rows: number, textsOf: (column: string) => Texts): Promise<Owners[]> {
    const owners = Array.from({ length: rows }, (): Owners[number][] => []);
    for (const { policyId, name, subject } of this.#columns.filter((each) => areKin(each.table, table.oid))) {
      const named = { ...NO_SUBJECTS, accounts: this.#rules.erasures.accountsIn(policyId) };
      const matcher = await SubjectMatcher.of(this.#sql, asErasuresCompare(subject), named);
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
