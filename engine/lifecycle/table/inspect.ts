import { SUBJECT_KINDS } from "../../rules/hold.ts";
import { currentVersion, type Rules } from "../../rules/rules.ts";
import type { TableSpec } from "../../rules/tablePolicy.ts";
import type { Sql } from "../../store/database.ts";
import {
  type Column,
  currentRole,
  describeRelation,
  type ForeignKey,
  foreignKeysTo,
  type Relation,
  resolveTables,
  tablesOfOthers,
} from "../../store/table/catalog.ts";
import { type Dependent, type Layout, type Reference, type SubjectColumn, tablesIn } from "../../store/table/layout.ts";
import { clockOf, findColumn, requireColumn, subjectsOf, whereOf } from "./columns.ts";
import { indexesFor, requireDeletable, requireOrdinary } from "./needs.ts";
import { Unfit } from "./unfit.ts";

export interface Inspection {
  layout: Layout;
  /** Statements for the indexes without which deleting would scan. */
  missingIndexes: string[];
}

/** Resolves a spec against the catalog. Throws `Unfit` if deleting under it would be unsafe or impossible. */
export async function inspect(sql: Sql, spec: TableSpec, rules: Rules): Promise<Inspection> {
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
  const clock = clockOf(table, spec);
  const subjects = subjectsOf(table, spec);
  const where = await whereOf(sql, table, spec);

  const graph = new ReferenceGraph(sql, table, cascade, await subjectSpecs(sql, rules), spec);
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
  const record = subjects.find(({ kind, column }) => kind === "records" && !column.isArray)?.column;
  const identity = record ? [record] : table.primaryKey.map((name) => requireColumn(table, name, "The primary key"));
  return {
    layout: { table, clock, where, subjects, identity, dependents, protectors: graph.protectors },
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
  for (const { sql: name, family, ancestors } of relations) {
    const owner =
      others[oids.findIndex((oid) => oid !== undefined && (family.includes(oid) || ancestors.includes(oid)))];
    if (owner)
      throw new Unfit(
        "OtherNamespace",
        `${name} belongs to namespace ${owner.namespace}, whose holds would not reach this policy.`,
      );
  }
}

/** The subjects that the namespace's policies name, by the table that each governs. */
async function subjectSpecs(
  sql: Sql,
  rules: Rules,
): Promise<{ oid: number | undefined; subjects: TableSpec["subjects"] }[]> {
  const specs = [...rules.policies.values()].flatMap((policy) => currentVersion(policy)?.spec.table ?? []);
  const oids = await resolveTables(
    sql,
    specs.map(({ name }) => name),
  );
  return specs.map(({ subjects }, index) => ({ oid: oids[index], subjects }));
}

/** Follows the foreign keys that refer to a table, and sorts them into dependents and protectors. */
class ReferenceGraph {
  readonly protectors: Reference[] = [];
  readonly missingIndexes: string[] = [];
  readonly #sql: Sql;
  readonly #table: Relation;
  readonly #cascade: readonly Relation[];
  readonly #governed: Awaited<ReturnType<typeof subjectSpecs>>;
  readonly #spec: TableSpec;

  constructor(
    sql: Sql,
    table: Relation,
    cascade: readonly Relation[],
    governed: Awaited<ReturnType<typeof subjectSpecs>>,
    spec: TableSpec,
  ) {
    this.#sql = sql;
    this.#table = table;
    this.#cascade = cascade;
    this.#governed = governed;
    this.#spec = spec;
  }

  async dependentsOf(parent: Relation, above: readonly Relation[]): Promise<Dependent[]> {
    const dependents = new Map<string, Dependent>();
    for (const key of await foreignKeysTo(this.#sql, parent)) {
      const child = this.#cascade.find(
        (listed) => listed.family.includes(key.referring) && ![...above, parent].some(({ oid }) => oid === listed.oid),
      );
      if (!child) {
        await this.#addOutsider(key, parent);
        continue;
      }
      // A key on one partition stands for the whole table, or a partition without it would be left with orphans.
      const reference = await this.#reference(key, child, parent, undefined);
      const identity = JSON.stringify([child.oid, reference.on, reference.toOnly]);
      if (dependents.has(identity)) continue;
      dependents.set(identity, {
        ...reference,
        subjects: this.#subjectsOf(child),
        dependents: await this.dependentsOf(child, [...above, parent]),
      });
    }
    return [...dependents.values()];
  }

  async #addOutsider(key: ForeignKey, parent: Relation): Promise<void> {
    const referring = await describeRelation(this.#sql, key.referring);
    const isSelf = parent === this.#table && parent.family.includes(key.referring);
    if (key.changesRows && !isSelf) {
      const wayOut =
        this.#cascade.some(({ family }) => family.includes(key.referring)) || this.#table.family.includes(key.referring)
          ? "It closes a cycle, which Lapse does not follow: make it ON DELETE NO ACTION."
          : "Add that table to cascade if its rows should go too, or make the key ON DELETE NO ACTION.";
      throw new Unfit(
        "UnlistedCascade",
        `Deleting from ${parent.sql} would delete or change rows of ${referring.sql}, through ${key.name}. ${wayOut}`,
      );
    }
    // Grants are usually on the top of a partitioned table, and give nothing on a partition read directly.
    const from = isSelf
      ? parent
      : key.referringRoot === key.referring || referring.canSelect
        ? referring
        : await describeRelation(this.#sql, key.referringRoot);
    const reference = await this.#reference(key, from, parent, referring);
    // Where Lapse may not read the referring table, the constraint's own error tells it the same, more slowly.
    if (parent === this.#table && from.canUseSchema && from.canSelect) this.protectors.push(reference);
  }

  async #reference(key: ForeignKey, from: Relation, to: Relation, only: Relation | undefined): Promise<Reference> {
    const columns = (table: Relation, names: string[]): Column[] =>
      names.map((name) => requireColumn(table, name, key.name));
    const [referring, referred] = [columns(from, key.referringColumns), columns(to, key.referredColumns)];
    this.missingIndexes.push(...indexesFor(only ?? from, referring));
    // A key on a plain table does not reach its children by inheritance.
    const part = (table: Relation): number[] => (table.kind === "p" ? table.family : [table.oid]);
    const target = key.referred === to.oid ? to : await describeRelation(this.#sql, key.referred);
    return {
      name: key.name,
      from,
      on: referring.map((column, index) => [column.sql, referred[index]?.sql ?? ""]),
      ...(only && part(only).length < from.family.length && { fromOnly: part(only) }),
      ...(part(target).length < to.family.length && { toOnly: part(target) }),
    };
  }

  /** A dependent is held through its own table's policies, and through any column that has a subject column's name. */
  #subjectsOf(child: Relation): SubjectColumn[] {
    const own = this.#governed.filter(
      ({ oid }) => oid !== undefined && (child.family.includes(oid) || child.ancestors.includes(oid)),
    );
    // The parent's record column is often just `id`, which in the child names something else.
    const named = [...own.map(({ subjects }) => subjects), { ...this.#spec.subjects, records: [] }];
    return SUBJECT_KINDS.flatMap((kind) => {
      const columns = new Set(
        named.flatMap((subjects) => subjects[kind].flatMap((name) => findColumn(child, name) ?? [])),
      );
      return [...columns].map((column) => ({ kind, column }));
    });
  }
}
