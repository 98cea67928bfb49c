import type { Sql } from "../../../db/database.ts";
import { subjectsNamedBy } from "../../../rules/coverage.ts";
import { SUBJECT_KINDS, type SubjectKind, type Subjects } from "../../../rules/hold.ts";
import { isAddressOrUuid } from "../../../rules/people.ts";
import type { Rules } from "../../../rules/rules.ts";
import type { Matching, SubjectColumn } from "../plan/plan.ts";
import { type ColumnType, canonicalValues, subjectName, textsFor } from "../plan/subjects.ts";

export type Texts = (string | null)[];

/** What a copy keeps of a subject column, so that it can be matched when its table has changed or gone. */
export interface SubjectType extends Omit<ColumnType, "parts">, Matching, Pick<SubjectColumn, "kind"> {
  /** The copied row has this column itself, so an erasure can compare its exact value. */
  isOwn?: boolean;
  /** It was found through a value in any letter case, or anywhere in a JSON object: enough for a hold, and not for an erasure. */
  isLoose?: boolean;
  /** In an archive: the column, with any way to it through other tables. */
  column?: string;
}

export interface StoredSubject extends SubjectType {
  /** As `subjectValue` gave it. */
  value: string | string[] | null;
}

/** A plan reads subjects in lower case, for holds. A copy keeps their case, so that an erasure can tell `anna` from `Anna`. */
export function asCopied(subject: SubjectColumn): SubjectColumn {
  const { column, via } = subject;
  const ignoresCase = column.type === "citext" || Boolean(column.isCollated);
  return via?.sharing ? subject : { ...subject, column: { ...column, ignoresCase } };
}

export function subjectTypeOf({ column, via, named: _, ...matching }: SubjectColumn): SubjectType {
  const { type, typeOid, ignoresCase, parts, path } = column;
  const isLoose = via?.sharing || (via && matching.identifier && type.startsWith("json") && !path);
  return { ...matching, isOwn: !via && !parts, ...(isLoose && { isLoose: true }), type, typeOid, ignoresCase };
}

/** An archive also notes which column it is, so that it can tell which of a table's later subjects it lacks. */
export function archivedSubjectOf(subject: SubjectColumn): SubjectType {
  return {
    ...subjectTypeOf(asCopied(subject)),
    column: subjectName({ ...subject, kind: "accounts", pinsOf: undefined, identifier: undefined }),
  };
}

/** For a row whose subject columns are not known: any of its values may be any kind of subject. */
export function anyValueOf(row: Record<string, string | null>): StoredSubject[] {
  const value = Object.values(row).flatMap((text) => (text === null ? [] : [text, ...text.split(/[\s"{}[\],]+/)]));
  return SUBJECT_KINDS.flatMap((kind) =>
    ["citext", "int8", "uuid"].map((type) => ({ kind, type, typeOid: 0, ignoresCase: true, value })),
  );
}

/** Normalises a text for matching. The column's collation is unknown here, so this errs towards a match. */
export function folded(text: string): string {
  return lowered(text.trim().normalize("NFKD").replace(/\p{M}/gu, ""));
}

/** JavaScript gives the last sigma of a word a form of its own, and Postgres may not. */
function lowered(text: string): string {
  return text.toLowerCase().replaceAll("ς", "σ");
}

/** A named subject, and the value by which a column would have it. */
interface Spelling {
  subject: string;
  value: string;
}

/** Types that the session which made a copy may have printed in another zone or style. */
export const PRINTED_BY_SETTINGS = /^(date|timestamp(tz)?|interval|bytea|float[48])$/;

/** Finds which of some named subjects a copy has. */
export class CopyMatcher {
  readonly #sql: Sql;
  readonly #named: Subjects;
  readonly #byType = new Map<string, Map<string, Spelling[]>>();

  constructor(sql: Sql, named: Subjects) {
    this.#sql = sql;
    this.#named = named;
  }

  /** For the subjects that holds name, and the accounts that open erasures name under these policies. */
  static heldOrErased(sql: Sql, { holds, erasures }: Rules, policyIds: readonly (number | undefined)[]): CopyMatcher {
    const held = subjectsNamedBy(holds.holds);
    const erased = policyIds.flatMap((id) => erasures.accountsIn(id));
    return new CopyMatcher(sql, { ...held, accounts: [...held.accounts, ...erased] });
  }

  /** As a hold compares: in doubt, it matches. */
  async subjectsOn(stored: readonly StoredSubject[]): Promise<Subjects> {
    const found: Record<SubjectKind, string[]> = { accounts: [], conversations: [], records: [] };
    for (const each of stored)
      if (this.#named[each.kind].length > 0) found[each.kind].push(...(await this.#matches(each, () => true)));
    return found;
  }

  /** The accounts that an erasure would take it for. With `inAnyCase`, those that only nearly match too. */
  async ownersOn(stored: readonly StoredSubject[], inAnyCase = false): Promise<string[]> {
    const owners: string[] = [];
    for (const each of this.#named.accounts.length > 0 ? stored : []) {
      if (each.kind !== "accounts" || each.isLoose) continue;
      const isSame = (own: string, named: string): boolean => {
        const [a = "", b = ""] = [own, named].map((text) => text.trim().normalize("NFC"));
        return inAnyCase || each.ignoresCase || isAddressOrUuid(b) ? lowered(a) === lowered(b) : a === b;
      };
      owners.push(...(await this.#matches({ ...each, takesLess: true }, isSame)));
    }
    return owners;
  }

  async #matches(stored: StoredSubject, isSame: (own: string, named: string) => boolean): Promise<string[]> {
    const written = await this.spellings(stored);
    const texts = [stored.value ?? []].flat().map((value) => value ?? "");
    const values = PRINTED_BY_SETTINGS.test(stored.type) ? await canonicalValues(this.#sql, stored, texts) : texts;
    return texts.flatMap((text, index) => {
      const own = values[index] ?? text;
      return (written.get(folded(own)) ?? []).flatMap(({ subject, value }) => (isSame(own, value) ? subject : []));
    });
  }

  /** The named subjects that a column of this type can have, by their folded values. */
  async spellings(type: SubjectType): Promise<Map<string, Spelling[]>> {
    const key = JSON.stringify({ ...type, value: undefined });
    const known = this.#byType.get(key);
    if (known) return known;
    const wanted = textsFor(type, this.#named[type.kind]);
    const values = await canonicalValues(
      this.#sql,
      { ...type, ignoresCase: false },
      wanted.map(({ text }) => text),
    );
    const spellings = Map.groupBy(
      wanted.map(({ subject, text }, index) => ({ subject, value: values[index] ?? text })),
      ({ value }) => folded(value),
    );
    this.#byType.set(key, spellings);
    return spellings;
  }
}
