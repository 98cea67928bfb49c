// Postgres's text for each type that Parquet has too, to a Parquet value and back.

import type { SchemaElement } from "hyparquet";
import { DAY, SECOND } from "../../../../rules/duration.ts";
import { dashed } from "../../../../rules/uuid.ts";
import type { CopiedTable } from "../undo/format.ts";

export type Value = boolean | number | bigint | string | Uint8Array;

export interface ColumnType {
  element: Omit<SchemaElement, "name">;
  /** Undefined for a value that the Parquet type lacks, such as the date `infinity`. */
  parse(text: string): Value | undefined;
  print(value: never): string;
  /** From the value as it is stored, if that is not the one that `parse` gave. */
  read?(stored: never): Value;
}

export const TEXT: ColumnType = {
  element: { type: "BYTE_ARRAY", converted_type: "UTF8" },
  parse: (text) => text,
  print: (text: string) => text,
  read: (bytes: Uint8Array) => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString(),
};

const TIMESTAMP = /^(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d)(?:\.(\d{1,6}))?(?:([+-])(\d\d)(?::(\d\d))?(?::(\d\d))?)?$/;
const [FIRST_TIME, LAST_TIME] = [Date.parse("0001-01-01T00:00:00Z"), Date.parse("9999-12-31T23:59:59Z")];
const MILLION = 1_000_000n;

function timestamp(isAdjustedToUTC: boolean): ColumnType {
  return {
    element: { type: "INT64", logical_type: { type: "TIMESTAMP", unit: "MICROS", isAdjustedToUTC } },
    parse(text): bigint | undefined {
      const [, day, time, fraction = "", sign, hours = 0, minutes = 0, seconds = 0] = TIMESTAMP.exec(text) ?? [];
      const offset =
        (sign === "-" ? -SECOND : SECOND) * (3600 * Number(hours) + 60 * Number(minutes) + Number(seconds));
      const whole = Date.parse(`${day}T${time}Z`) - offset;
      return whole >= FIRST_TIME && whole <= LAST_TIME
        ? BigInt(whole) * 1000n + BigInt(fraction.padEnd(6, "0"))
        : undefined;
    },
    print(micros: bigint): string {
      const fraction = ((micros % MILLION) + MILLION) % MILLION;
      const whole = new Date(Number((micros - fraction) / 1000n)).toISOString().slice(0, 19).replace("T", " ");
      const digits = fraction === 0n ? "" : `.${String(fraction).padStart(6, "0").replace(/0+$/, "")}`;
      return `${whole}${digits}${isAdjustedToUTC ? "+00" : ""}`;
    },
  };
}

function decimal(precision: number, scale: number): ColumnType {
  const storage =
    precision <= 18 ? ({ type: "INT64" } as const) : ({ type: "FIXED_LEN_BYTE_ARRAY", type_length: 16 } as const);
  const spelling = new RegExp(scale > 0 ? `^-?\\d+\\.\\d{${scale}}$` : "^-?\\d+$");
  return {
    element: { ...storage, converted_type: "DECIMAL", precision, scale },
    parse: (text) => (spelling.test(text) ? BigInt(text.replace(".", "")) : undefined),
    print(value: bigint): string {
      const digits = String(value < 0n ? -value : value).padStart(scale + 1, "0");
      return `${value < 0n ? "-" : ""}${scale > 0 ? `${digits.slice(0, -scale)}.${digits.slice(-scale)}` : digits}`;
    },
    read: (stored: bigint | Uint8Array) =>
      typeof stored === "bigint" ? stored : BigInt.asIntN(128, BigInt(`0x${hex(stored)}`)),
  };
}

function hex(bytes: Uint8Array): string {
  return Buffer.from(bytes).toString("hex");
}

function printFloat(value: number): string {
  return Object.is(value, -0) ? "-0" : String(value);
}

const TYPES: Record<string, ColumnType> = {
  bool: { element: { type: "BOOLEAN" }, parse: (text) => text === "true", print: String },
  int2: { element: { type: "INT32", converted_type: "INT_16" }, parse: Number, print: String },
  int4: { element: { type: "INT32" }, parse: Number, print: String },
  int8: { element: { type: "INT64" }, parse: BigInt, print: String },
  float4: { element: { type: "FLOAT" }, parse: (text) => Math.fround(Number(text)), print: printFloat },
  float8: { element: { type: "DOUBLE" }, parse: Number, print: printFloat },
  timestamp: timestamp(false),
  timestamptz: timestamp(true),
  date: {
    element: { type: "INT32", converted_type: "DATE" },
    parse: (text) => (/^\d{4}-\d\d-\d\d$/.test(text) ? Date.parse(text) / DAY : undefined),
    print: (days: number) => new Date(days * DAY).toISOString().slice(0, 10),
  },
  uuid: {
    element: { type: "FIXED_LEN_BYTE_ARRAY", type_length: 16, logical_type: { type: "UUID" } },
    parse: (text) => Buffer.from(text.replaceAll("-", ""), "hex"),
    print: (bytes: Uint8Array) => dashed(hex(bytes)),
  },
  bytea: {
    element: { type: "BYTE_ARRAY" },
    parse: (text) => Buffer.from(text.slice(2), "hex"),
    print: (bytes: Uint8Array) => `\\x${hex(bytes)}`,
  },
};

/** `base` is the type's name in the catalog, and `declared` is as the table spells it. */
function columnTypeOf(base: string, declared: string): ColumnType {
  const [, precision = Infinity, scale = 0] = /^numeric\((\d+),(\d+)\)$/.exec(declared)?.map(Number) ?? [];
  if (precision <= 38 && scale <= precision) return decimal(precision, scale);
  return Object.hasOwn(TYPES, base) ? (TYPES[base] as ColumnType) : TEXT;
}

export function typesOf({ columns, baseTypes = [], catalog }: CopiedTable): ColumnType[] {
  return columns.map((_, at) => columnTypeOf(baseTypes[at] ?? "", catalog?.types[at] ?? ""));
}
