import { one, type Sql } from "../../../db/database.ts";
import type { SubjectKind, Subjects } from "../../../rules/hold.ts";
import { isAddressOrUuid, PIN, personIn, pinOf } from "../../../rules/people.ts";
import { dashed } from "../../../rules/uuid.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import { type Column, describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { findColumn, requireColumn, requireSchemas, Unusable } from "../catalog/requirements.ts";
import type { SubjectValues } from "../scan/rows.sql.ts";
import { comparesDirectly, fitsInteger, INTEGER_TYPES } from "../sql/fragments.sql.ts";
import { keyIndexesFor } from "./indexes.ts";
import type { Matching, SubjectColumn } from "./plan.ts";
import type { Inspecting } from "./selection.ts";

export const NO_SUBJECTS: Subjects = { accounts: [], conversations: [], records: [] };
const TEXT_TYPES = ["text", "varchar", "bpchar", "citext", "name", "json", "jsonb"];

export type ColumnType = Pick<Column, "type" | "typeOid" | "ignoresCase" | "parts">;

export function isText({ type, isArray }: Column): boolean {
  return TEXT_TYPES.includes(type) && !type.startsWith("json") && !isArray;
}

/** In doubt a hold reaches more: any text matches in any letter case. */
export function asHoldsCompare(subject: SubjectColumn): SubjectColumn {
  return TEXT_TYPES.includes(subject.column.type)
    ? { ...subject, column: { ...subject.column, ignoresCase: true } }
    : subject;
}

/** An erasure takes less. Only an e-mail address or a UUID matches in any case, and a value inside a JSON object is no one's account. */
export function asErasuresCompare(subject: SubjectColumn): SubjectColumn[] {
  const exact = { ...subject, takesLess: true, column: { ...subject.column, isFlat: true } };
  const inAnyCase = asHoldsCompare(exact);
  return inAnyCase.column.ignoresCase === exact.column.ignoresCase || exact.column.isExact
    ? [exact]
    : [
        { ...exact, identifiersOnly: false },
        { ...inAnyCase, identifiersOnly: true },
      ];
}

/** The text that a column looks for, for one subject. Undefined if it does not take the subject. */
function textFor(
  { pinsOf, identifier, isAccount, isNamedOnly, takesLess }: Matching,
  subject: string,
): string | undefined {
  if (subject[0] === PIN) {
    const prefix = pinsOf?.map((table) => pinOf(table)).find((each) => subject.startsWith(each));
    return prefix && subject.slice(prefix.length);
  }
  const person = personIn(subject);
  if (identifier === undefined) {
    if (pinsOf) return undefined;
    if (!person) return subject;
    return isAddressOrUuid(person.value) || !(takesLess || person.isFound) ? person.value : undefined;
  }
  if (!person) return isAccount || isAddressOrUuid(subject) ? subject : undefined;
  return person.identifier === identifier && !(person.isFound && isNamedOnly) ? person.value : undefined;
}

/** The subjects that a column can match, each with the text to look for. */
export function textsFor(matching: Matching, subjects: readonly string[]): { subject: string; text: string }[] {
  const { identifiersOnly } = matching;
  return subjects.flatMap((subject) => {
    const found = textFor(matching, subject);
    if (!found || (identifiersOnly !== undefined && identifiersOnly !== isAddressOrUuid(found))) return [];
    // An accent can be part of its letter, or follow it.
    return [...new Set([found, found.normalize("NFC"), found.normalize("NFD")])].map((text) => ({ subject, text }));
  });
}

/** A column of the table, or as `customer.customer_id`, of a table that one foreign key joins to it, either way. */
export async function subjectOf(
  { tx, role, requireReadable }: Inspecting,
  table: Relation,
  kind: SubjectKind,
  written: string,
): Promise<SubjectColumn> {
  const field = `subjects.${kind}`;
  const [, tableName, columnName = ""] = (!findColumn(table, written) && /^(.+)\.([^.]+)$/.exec(written)) || [];
  const [oid] = tableName ? await resolveTables(tx, [tableName]) : [];
  if (oid === undefined || oid === table.oid)
    return { kind, column: requireColumn(table, oid === undefined ? written : columnName, field) };

  const other = await describeRelation(tx, oid);
  await requireReadable(other);
  const incoming = (await foreignKeysTo(tx, table)).filter(({ referring }) => other.family.includes(referring));
  const outgoing = (await foreignKeysTo(tx, other)).filter(({ referring }) => table.family.includes(referring));
  const [key, ...rest] = [...incoming, ...outgoing];
  // Partitions often each have a key of their own, and all are alike.
  if (!key || rest.some(({ comparisons }) => JSON.stringify(comparisons) !== JSON.stringify(key.comparisons)))
    throw new Unusable(
      "NoSuchColumn",
      `${field} names ${written}, which needs exactly one foreign key between ${other.sql} and ${table.sql}.`,
    );
  requireSchemas(key.closedSchemas, key.name, role);
  const refersToUs = incoming.length > 0;
  const columns = refersToUs ? key.referredColumns : key.referringColumns;
  const missingIndexes = refersToUs ? keyIndexesFor(other, key.referringColumns) : [];
  const via = { table: other, comparisons: key.comparisons, refersToUs, columns, missingIndexes };
  return { kind, column: requireColumn(other, columnName, field), via };
}

export function distinctSubjects(subjects: readonly SubjectColumn[]): SubjectColumn[] {
  return [...new Map(subjects.map((subject) => [subjectName(subject), subject])).values()];
}

export function subjectName({ kind, column, via, pinsOf, identifier }: SubjectColumn): string {
  const hops = via ? [...(via.between ?? []), via] : [];
  const way = hops
    .map(
      ({ table, comparisons, sharing }) =>
        `${sharing ? [sharing.ours.sql, sharing.ours.path] : comparisons.map(({ referring }) => referring)} ${table.sql}.`,
    )
    .join("");
  return `${identifier ?? (pinsOf ? "pins" : kind)} ${way}${column.sql}${column.path ? ` ${column.path}` : ""}`;
}

/** Each text as a value of the column's type prints, or null if it is none. The usual types need no round trip. */
export async function canonicalValues(
  sql: Sql,
  column: ColumnType,
  texts: readonly string[],
): Promise<(string | null)[]> {
  if (column.parts) return canonicalKeys(sql, column, texts);
  if (TEXT_TYPES.includes(column.type)) return column.ignoresCase ? inLowerCase(sql, texts) : [...texts];
  const fits = (text: string): boolean => /^[+-]?\d+$/.test(text) && fitsInteger(column, BigInt(text));
  if (INTEGER_TYPES.includes(column.type)) return texts.map((text) => (fits(text) ? String(BigInt(text)) : null));
  if (column.type === "uuid") {
    const digits = texts.map((text) => text.toLowerCase().replace(/[{}-]/g, ""));
    return digits.map((hex) => (/^[0-9a-f]{32}$/.test(hex) ? dashed(hex) : null));
  }
  const printed = texts.length > 0 ? await asType(sql, texts, column) : [];
  if (column.type !== "numeric") return printed;
  return printed.map((text) => text?.replace(/(\.\d*?)0+$/, "$1").replace(/\.$/, "") ?? null);
}

/** The same for a key of several columns. Only its integers and UUIDs have other spellings. */
async function canonicalKeys(sql: Sql, column: ColumnType, texts: readonly string[]): Promise<(string | null)[]> {
  const { parts = [] } = column;
  const split = texts.map((text) => text.split(",").map((part) => part.trim()));
  const byPart = await Array.fromAsync(parts, (part, at) => {
    const own = split.map((values) => values[at] ?? "");
    return comparesDirectly(part) ? canonicalValues(sql, part, own) : own;
  });
  return texts.map((text, index) => {
    const values = byPart.map((each) => each[index] ?? null);
    const key = text.includes('"')
      ? text
      : split[index]?.length === parts.length && !values.includes(null)
        ? values.join()
        : null;
    return column.ignoresCase ? (key?.toLowerCase() ?? null) : key;
  });
}

/** Each text as the type prints it, or null where it is no value of that type. A copy's type may be gone, and then its texts stay. */
async function asType(sql: Sql, texts: readonly string[], { type, typeOid }: ColumnType): Promise<(string | null)[]> {
  const text = "SELECT lapse.as_type($1, oid::regtype) AS printed FROM pg_type WHERE oid = $2 AND typname = $3";
  return (await sql.query<{ printed: (string | null)[] }>(text, [texts, typeOid, type]))[0]?.printed ?? [...texts];
}

/** Lower case as this database has it, which for letters beyond ASCII depends on its locale. */
async function inLowerCase(sql: Sql, texts: readonly string[]): Promise<string[]> {
  if (texts.length === 0) return [];
  const text =
    "SELECT ARRAY(SELECT lower(written) FROM unnest($1::text[]) WITH ORDINALITY AS w (written, ordinal) ORDER BY ordinal) AS lowered";
  return (await one<{ lowered: string[] }>(sql, text, [texts])).lowered;
}

/** Turns a row's values into the subjects that holds wrote for them, so that the verdict matches rows as it does messages. */
export class SubjectMatcher {
  /** The columns to read rows with. */
  readonly columns: SubjectColumn[] = [];
  readonly #columns: { kind: SubjectKind; field: `s${number}`; written: Map<string, string[]> }[] = [];

  static async of(sql: Sql, columns: readonly SubjectColumn[], subjects: Subjects): Promise<SubjectMatcher> {
    const matcher = new SubjectMatcher();
    for (const [index, own] of columns.entries()) {
      const { kind, column } = own;
      const written = new Map<string, string[]>();
      const wanted = textsFor(own, subjects[kind]);
      const values = await canonicalValues(
        sql,
        column,
        wanted.map(({ text }) => text),
      );
      for (const [index, { subject, text }] of wanted.entries()) {
        for (const spelling of new Set([values[index] ?? null, column.isCollated ? text : null]))
          if (spelling !== null) written.set(spelling, [...(written.get(spelling) ?? []), subject]);
      }
      matcher.#columns.push({ kind, field: `s${index}`, written });
      matcher.columns.push({ ...own, ...((column.isCollated || own.via?.sharing) && { named: [...written.keys()] }) });
    }
    return matcher;
  }

  /** No row can match. */
  get isEmpty(): boolean {
    return this.#columns.every(({ written }) => written.size === 0);
  }

  /** Whether any row could match by this column. */
  hasValuesFor(column: number): boolean {
    return this.#columns[column]?.written.size !== 0;
  }

  /** For each column, the values that any subject stands for. */
  values(): string[][] {
    return this.#columns.map(({ written }) => [...written.keys()]);
  }

  subjectsOn(row: SubjectValues): Subjects {
    let found = NO_SUBJECTS;
    for (const { kind, field, written } of this.#columns) {
      const value = row[field];
      // A hold's subjects are trimmed of more kinds of space than SQL trims.
      const named = Array.isArray(value)
        ? value.flatMap((element) => written.get(element?.trim()) ?? [])
        : written.get(value?.trim() ?? "");
      if (named) found = { ...found, [kind]: [...found[kind], ...named] };
    }
    return found;
  }

  /** Adds the row's values that a subject stands for to `into`, which has a set for each column. */
  collect(row: SubjectValues, into: Set<string>[]): void {
    for (const [index, { field, written }] of this.#columns.entries()) {
      for (const value of [row[field] ?? []].flat()) if (written.has(value?.trim())) into[index]?.add(value);
    }
  }
}
