// A row that says nothing of whose it is belongs to what it refers to. These find the foreign keys that lead there.

import type { Sql } from "../../../db/database.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import { readCatalog } from "../catalog/reading.ts";
import { areKin, describeRelation, type Relation } from "../catalog/relations.sql.ts";
import { requireSelectable } from "../catalog/requirements.ts";
import { type ForeignKey, mergeKeys } from "./plan.ts";
import { asKey } from "./references.ts";
import type { Inspecting } from "./selection.ts";

/** A foreign key, by the tops of its two tables' partition trees. */
export interface Edge {
  child: number;
  parent: number;
}

export function edgeOf({ from, to }: ForeignKey): Edge {
  return { child: from.oid, parent: to.oid };
}

const ROOT = (relation: string): string => `coalesce(pg_partition_root(${relation}), ${relation})::oid`;

/** Every foreign key between two tables. */
export function readEdges(sql: Sql): Promise<readonly Edge[]> {
  const text = `SELECT DISTINCT ${ROOT("conrelid")} AS child, ${ROOT("confrelid")} AS parent FROM pg_constraint WHERE contype = 'f' AND conrelid <> confrelid`;
  return readCatalog(sql, text, []);
}

/** For each table that `isGoal` accepts, the edges on the ways up to it from these tables. A way ends where `goesOn` refuses. */
export function waysUp(
  edges: readonly Edge[],
  starts: readonly Relation[],
  isGoal: (oid: number) => boolean,
  goesOn: (oid: number) => boolean,
): Map<number, Edge[]> {
  const reached = new Set(starts.flatMap(({ oid, ancestors }) => [oid, ...ancestors]));
  const walked: Edge[] = [];
  const byChild = Map.groupBy(edges, ({ child }) => child);
  for (const oid of reached) {
    for (const edge of byChild.get(oid) ?? []) {
      walked.push(edge);
      if (goesOn(edge.parent)) reached.add(edge.parent);
    }
  }
  const leadingTo = (goal: number): Edge[] => {
    const below = new Set([goal]);
    for (const oid of below) for (const { child, parent } of walked) if (parent === oid) below.add(child);
    return walked.filter(({ parent }) => below.has(parent));
  };
  return new Map(walked.filter(({ parent }) => isGoal(parent)).map(({ parent }) => [parent, leadingTo(parent)]));
}

/** The keys along these edges. `ours` are read through themselves, and Lapse has to be able to read the others. */
export async function keysAlong(
  { tx, role }: Inspecting,
  edges: readonly Edge[],
  ours: readonly Relation[],
  undeclared: readonly ForeignKey[] = [],
): Promise<ForeignKey[]> {
  const tableAt = async (oid: number): Promise<Relation> => {
    const table = ours.find((each) => areKin(each, oid)) ?? (await describeRelation(tx, oid));
    requireSelectable(table, role);
    return table;
  };
  const keys: ForeignKey[] = [];
  for (const { child, parent } of edges) {
    const [from, to] = [await tableAt(child), await tableAt(parent)];
    for (const key of undeclared.filter((each) => each.from.oid === child && each.to.oid === parent))
      keys.push({ ...key, from, to, fromOids: from.family, toOids: to.family });
    for (const key of await foreignKeysTo(tx, to)) {
      if (key.referringRoot !== child || key.hasPeriod) continue;
      // A key on one partition stands for its whole table.
      keys.push({ ...asKey(key, from, to, "delete"), fromOids: from.family });
    }
  }
  return mergeKeys(keys);
}
