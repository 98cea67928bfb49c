import type { SubjectKind } from "../../rules/hold.ts";
import type { TableSpec } from "../../rules/tablePolicy.ts";
import type { Column, Relation } from "./catalog.ts";

export interface SubjectColumn {
  kind: SubjectKind;
  column: Column;
}

/** Rows of one table that refer to rows of another. */
export interface Reference {
  /** The constraint's name. */
  name: string;
  from: Relation;
  /** Pairs of quoted columns: the referring one, then the one referred to. */
  on: [string, string][];
  /** Set where the constraint is on only part of a partitioned table: the referring side, or the side referred to. */
  fromOnly?: number[];
  toOnly?: number[];
}

/** A table whose referring rows live and die with their parent. */
export interface Dependent extends Reference {
  subjects: SubjectColumn[];
  dependents: Dependent[];
}

/** A cascade from a governed table. The rows at its end are preserved with their parent, whoever else would delete them. */
export interface Owner {
  table: Relation;
  subjects: SubjectColumn[];
  path: Dependent[];
}

/** A table policy resolved against the catalog: all that its statements are built from. */
export interface Layout {
  table: Relation;
  clock: { column: Column; timeZone: string | undefined; unit: number };
  where: { column: Column; operator: TableSpec["where"][number]["operator"]; values: string[] }[];
  subjects: SubjectColumn[];
  /** What receipts know a row by. Empty if there is nothing but its place. */
  identity: Column[];
  dependents: Dependent[];
  owners: Owner[];
  /** Foreign keys that protect a row while something refers to it, and whose table Lapse may read. */
  protectors: Reference[];
}

/** Each chain of references from the table down, parents before their dependents. */
export function dependentPaths(dependents: readonly Dependent[], above: readonly Dependent[] = []): Dependent[][] {
  return dependents.flatMap((dependent) => [
    [...above, dependent],
    ...dependentPaths(dependent.dependents, [...above, dependent]),
  ]);
}

/** The table, and all that it cascades to. */
export function tablesIn({ table, dependents }: Pick<Layout, "table" | "dependents">): Relation[] {
  const all = [table, ...dependentPaths(dependents).flatMap((path) => path.slice(-1).map(({ from }) => from))];
  return [...new Map(all.map((relation) => [relation.oid, relation])).values()];
}

/** The same for references that join the same rows, whatever their constraints are called. */
export function referenceKey({ from, on, toOnly }: Reference): string {
  return JSON.stringify([from.oid, on, toOnly]);
}

/** The dependents of several policies on one table, each reference once. */
export function mergeDependents(dependents: readonly Dependent[]): Dependent[] {
  const alike = Map.groupBy(dependents, referenceKey);
  return [...alike.values()].map((group) => ({
    ...(group[0] as Dependent),
    dependents: mergeDependents(group.flatMap((each) => each.dependents)),
  }));
}
