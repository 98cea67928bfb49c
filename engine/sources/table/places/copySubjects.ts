import type { Sql } from "../../../db/database.ts";
import { SUBJECT_KINDS, type SubjectKind, type Subjects } from "../../../rules/hold.ts";
import type { SubjectColumn } from "../plan/plan.ts";
import { type ColumnType, canonicalValues } from "../plan/subjects.ts";

/** What a copy keeps of a subject column, so that it can be matched when its table has changed or gone. */
export interface SubjectType extends ColumnType {
  kind: SubjectKind;
}

export interface StoredSubject extends SubjectType {
  /** As `subjectValue` gave it. */
  value: string | string[] | null;
}

export function subjectTypeOf({ kind, column: { type, typeOid, ignoresCase } }: SubjectColumn): SubjectType {
  return { kind, type, typeOid, ignoresCase };
}

/** For a row whose subject columns are not known: any of its values may be any kind of subject. */
export function anyValueOf(row: Record<string, string | null>): StoredSubject[] {
  const value = Object.values(row).flatMap((text) => (text === null ? [] : [text, ...text.split(/[\s"{}[\],]+/)]));
  return SUBJECT_KINDS.flatMap((kind) =>
    ["citext", "int8", "uuid"].map((type) => ({ kind, type, typeOid: 0, ignoresCase: true, value })),
  );
}

/** The column's collation is not at hand, so in doubt two texts are equal. */
function folded(text: string, { ignoresCase }: SubjectType): string {
  return ignoresCase ? text.trim().normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase() : text.trim();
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

  async subjectsOn(stored: readonly StoredSubject[]): Promise<Subjects> {
    const found: Record<SubjectKind, string[]> = { accounts: [], conversations: [], records: [] };
    for (const subject of stored) {
      if (this.#named[subject.kind].length === 0) continue;
      const written = await this.#spellings(subject);
      const texts = [subject.value ?? []].flat().map((value) => value ?? "");
      const values = PRINTED_BY_SETTINGS.test(subject.type) ? await canonicalValues(this.#sql, subject, texts) : texts;
      for (const [index, value] of values.entries())
        found[subject.kind].push(...(written.get(folded(value ?? texts[index] ?? "", subject)) ?? []));
    }
    return found;
  }

  async #spellings(type: SubjectType): Promise<Map<string, string[]>> {
    const key = [type.kind, type.type, type.ignoresCase].join();
    let spellings = this.#byType.get(key);
    if (!spellings) {
      const named = this.#named[type.kind];
      const values = await canonicalValues(this.#sql, { ...type, ignoresCase: false }, named);
      spellings = new Map();
      for (const [index, subject] of named.entries()) {
        const value = folded(values[index] ?? subject, type);
        spellings.set(value, [...(spellings.get(value) ?? []), subject]);
      }
      this.#byType.set(key, spellings);
    }
    return spellings;
  }
}
