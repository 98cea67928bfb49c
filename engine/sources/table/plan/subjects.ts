import type { Sql } from "../../../db/database.ts";
import type { SubjectKind, Subjects } from "../../../rules/hold.ts";
import { asType, type Column, inLowerCase } from "../catalog/relations.sql.ts";
import type { SubjectValues } from "../scan/rows.sql.ts";
import { fitsInteger, INTEGER_TYPES } from "../sql/fragments.sql.ts";
import type { SubjectColumn } from "./plan.ts";

export const NO_SUBJECTS: Subjects = { accounts: [], conversations: [], records: [] };
const TEXT_TYPES = ["text", "varchar", "bpchar", "citext", "name", "json", "jsonb"];

export type ColumnType = Pick<Column, "type" | "typeOid" | "ignoresCase">;

/** Each text as a value of the column's type prints, or null if it is none. The usual types need no round trip. */
export async function canonicalValues(
  sql: Sql,
  column: ColumnType,
  texts: readonly string[],
): Promise<(string | null)[]> {
  if (TEXT_TYPES.includes(column.type)) return column.ignoresCase ? inLowerCase(sql, texts) : [...texts];
  if (INTEGER_TYPES.includes(column.type)) {
    return texts.map((text) =>
      /^[+-]?\d+$/.test(text) && fitsInteger(column, BigInt(text)) ? String(BigInt(text)) : null,
    );
  }
  if (column.type === "uuid") {
    const digits = texts.map((text) => text.toLowerCase().replace(/[{}-]/g, ""));
    return digits.map((hex) =>
      /^[0-9a-f]{32}$/.test(hex) ? hex.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-") : null,
    );
  }
  const printed = texts.length > 0 ? await asType(sql, texts, column) : [];
  return column.type === "numeric"
    ? printed.map((text) => text?.replace(/(\.\d*?)0+$/, "$1").replace(/\.$/, "") ?? null)
    : printed;
}

/** Turns a row's values into the subjects that holds wrote for them, so that the verdict matches rows as it does messages. */
export class SubjectMatcher {
  /** The columns to read rows with. */
  readonly columns: SubjectColumn[] = [];
  readonly #columns: { kind: SubjectKind; field: `s${number}`; written: Map<string, string[]> }[] = [];

  static async of(sql: Sql, columns: readonly SubjectColumn[], subjects: Subjects): Promise<SubjectMatcher> {
    const matcher = new SubjectMatcher();
    for (const [index, { kind, column, via }] of columns.entries()) {
      const written = new Map<string, string[]>();
      for (const [index, value] of (await canonicalValues(sql, column, subjects[kind])).entries()) {
        const subject = subjects[kind][index] as string;
        for (const spelling of new Set([value, column.isCollated ? subject : null]))
          if (spelling !== null) written.set(spelling, [...(written.get(spelling) ?? []), subject]);
      }
      matcher.#columns.push({ kind, field: `s${index}`, written });
      matcher.columns.push({ kind, column, via, ...(column.isCollated && { named: [...written.keys()] }) });
    }
    return matcher;
  }

  /** No row can match. */
  get isEmpty(): boolean {
    return this.#columns.every(({ written }) => written.size === 0);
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
