import { plainArray } from "../../../db/database.ts";
import type { Relation } from "../catalog/relations.sql.ts";
import type { Parameters } from "./parameters.ts";

/** Where a row is while it is locked. Two partitions can each have a row at one ctid, so the relation counts too. */
export interface RowLocation {
  relation: number;
  ctid: string;
}

/** A location as one short text, such as `16384(0,1)`, since a batch may trace a million. */
export type RowKey = string;

export function rowKey({ relation, ctid }: RowLocation): RowKey {
  return `${relation}${ctid}`;
}

export function rowKeyOf(alias: string): string {
  return `${alias}.tableoid::text || ${alias}.ctid::text`;
}

export function relationOf(row: RowKey): number {
  return Number.parseInt(row, 10);
}

export function rowsIn(rows: readonly RowKey[], relations: readonly number[]): RowKey[] {
  const wanted = new Set(relations);
  return rows.filter((row) => wanted.has(relationOf(row)));
}

/** Writes relations as an array of oids. */
export type OidList = (relations: readonly number[]) => string;

export function oidList(relations: readonly number[]): string {
  return `'{${relations.join()}}'::oid[]`;
}

function ctidList(rows: readonly RowKey[], parameters: Parameters): string {
  return `${parameters.add(plainArray(rows.map((row) => row.slice(row.indexOf("(")))))}::tid[]`;
}

/** The rows as a table of `(relation, ctid)`. */
export function unnested(rows: readonly RowKey[], parameters: Parameters, ctids = ctidList(rows, parameters)): string {
  return `unnest(${parameters.add(`{${rows.map(relationOf).join()}}`)}::oid[], ${ctids})`;
}

/** For a table that is read through `rowsOf`. */
export function isAt({ family }: Relation, alias: string, rows: readonly RowKey[], parameters: Parameters): string {
  const ctids = ctidList(rows, parameters);
  if (family.length === 1) return `${alias}.ctid = ANY(${ctids})`;
  return `${alias}.ctid = ANY(${ctids}) AND (${alias}.tableoid, ${alias}.ctid) IN (SELECT * FROM ${unnested(rows, parameters, ctids)})`;
}
