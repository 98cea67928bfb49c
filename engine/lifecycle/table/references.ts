import type { Sql } from "../../store/database.ts";
import {
  type Column,
  describeRelation,
  type ForeignKey,
  foreignKeysTo,
  type Relation,
} from "../../store/table/catalog.ts";
import { type Dependent, type Reference, referenceKey, type SubjectColumn } from "../../store/table/layout.ts";
import { requireColumn } from "./columns.ts";
import { indexesFor } from "./needs.ts";
import { Unfit } from "./unfit.ts";

/** Follows the foreign keys that refer to a table, and sorts them into dependents and protectors. */
export class ReferenceGraph {
  readonly protectors: Reference[] = [];
  readonly missingIndexes: string[] = [];
  readonly #sql: Sql;
  readonly #table: Relation;
  readonly #cascade: readonly Relation[];
  readonly #subjectsOf: ((child: Relation) => SubjectColumn[]) | undefined;

  /** Without `subjectsOf` it only traces the cascade, for a caller that deletes nothing through it. */
  constructor(
    sql: Sql,
    table: Relation,
    cascade: readonly Relation[],
    subjectsOf: ((child: Relation) => SubjectColumn[]) | undefined,
  ) {
    this.#sql = sql;
    this.#table = table;
    this.#cascade = cascade;
    this.#subjectsOf = subjectsOf;
  }

  async dependentsOf(parent: Relation, above: readonly Relation[]): Promise<Dependent[]> {
    const dependents = new Map<string, Dependent>();
    for (const key of await foreignKeysTo(this.#sql, parent)) {
      const child = this.#cascade.find(
        (listed) => listed.family.includes(key.referring) && ![...above, parent].some(({ oid }) => oid === listed.oid),
      );
      if (!child) {
        if (this.#subjectsOf) await this.#addOutsider(key, parent);
        continue;
      }
      // A key on one partition stands for the whole table, or a partition without it would be left with orphans.
      const reference = await this.#reference(key, child, parent, undefined);
      const identity = referenceKey(reference);
      if (dependents.has(identity)) continue;
      dependents.set(identity, {
        ...reference,
        subjects: this.#subjectsOf?.(child) ?? [],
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
}
