import type { Rules } from "../../rules/rules.ts";
import type { TableSpec } from "../../rules/tablePolicy.ts";
import type { Sql } from "../../store/database.ts";
import {
  areKin,
  currentRole,
  describeRelation,
  type Relation,
  resolveTables,
  tablesOfOthers,
} from "../../store/table/catalog.ts";
import { type Layout, tablesIn } from "../../store/table/layout.ts";
import { clockColumnOf, requireColumn, subjectsOf, whereOf } from "./columns.ts";
import { HoldReach } from "./holdReach.ts";
import { indexesFor, requireDeletable, requireOrdinary } from "./needs.ts";
import { ReferenceGraph } from "./references.ts";
import { Unfit } from "./unfit.ts";

export interface Inspection {
  layout: Layout;
  /** Statements for the indexes without which deleting would scan. */
  missingIndexes: string[];
  /** Stops the deleting, and is no objection to the spec: two policies could otherwise each wait for the other. */
  lostReach: Unfit | undefined;
}

/** Resolves a spec against the catalog. Throws `Unfit` if deleting under it would be unsafe or impossible. */
export async function inspect(sql: Sql, policyName: string, spec: TableSpec, rules: Rules): Promise<Inspection> {
  const names = [spec.name, ...spec.cascade];
  const relations: Relation[] = [];
  for (const [index, oid] of (await resolveTables(sql, names)).entries()) {
    if (oid === undefined)
      throw new Unfit(
        "NoSuchTable",
        `Store ${spec.store} has no table ${names[index]}. Write it as SQL does: schema.table, with mixed case in double quotes.`,
      );
    relations.push(await describeRelation(sql, oid));
  }
  const [table, ...cascade] = relations as [Relation, ...Relation[]];
  for (const relation of relations) requireOrdinary(relation);
  await requireOwnNamespace(sql, rules.namespace, relations);
  const clock = clockColumnOf(table, spec);
  const reach = await HoldReach.around(sql, rules, policyName);
  const own = subjectsOf(table, spec);
  const subjects = reach.subjectsOf(table, own);
  const where = await whereOf(sql, table, spec);

  const graph = new ReferenceGraph(sql, table, cascade, (child) => reach.subjectsOfDependent(child, subjects));
  const dependents = await graph.dependentsOf(table, []);
  const unrelated = cascade.find(
    (listed) => listed.oid === table.oid || !tablesIn({ table, dependents }).includes(listed),
  );
  if (unrelated) {
    const cause =
      unrelated.oid === table.oid
        ? "the table itself. Remove it: a row then goes once no other refers to it"
        : "which has no foreign key to the table, or to another table in cascade";
    throw new Unfit("UnrelatedCascade", `cascade names ${unrelated.sql}, ${cause}.`);
  }
  const role = await currentRole(sql);
  for (const relation of relations) requireDeletable(relation, relation === table ? clock.column : undefined, role);
  const record = own.find(({ kind, column }) => kind === "records" && !column.isArray)?.column;
  const identity = record ? [record] : table.primaryKey.map((name) => requireColumn(table, name, "The primary key"));
  const owners = await reach.ownersOf({ table, subjects, dependents });
  return {
    lostReach: reach.lost,
    layout: { table, clock, where, subjects, identity, dependents, owners, protectors: graph.protectors },
    missingIndexes: [...new Set([...indexesFor(table, [clock.column]), ...graph.missingIndexes])],
  };
}

/** A hold reaches only its own namespace, so a second namespace's policy could delete what the first one holds. */
async function requireOwnNamespace(sql: Sql, namespace: string, relations: readonly Relation[]): Promise<void> {
  const others = await tablesOfOthers(sql, namespace);
  const oids =
    others.length > 0
      ? await resolveTables(
          sql,
          others.map(({ name }) => name),
        )
      : [];
  for (const relation of relations) {
    const owner = others[oids.findIndex((oid) => areKin(relation, oid))];
    if (owner)
      throw new Unfit(
        "OtherNamespace",
        `${relation.sql} belongs to namespace ${owner.namespace}, whose holds would not reach this policy.`,
      );
  }
}
