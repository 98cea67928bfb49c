import type { Sql } from "../../../db/database.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { foreignKeysTo, isFollowedOnUpdate, type KeyConstraint } from "../catalog/foreignKeys.sql.ts";
import { areKin, describeRelation, type Relation } from "../catalog/relations.sql.ts";
import { requireColumn, requireSchemas, requireSelectable, Unusable } from "../catalog/requirements.ts";
import { declaredKeys } from "./children.ts";
import { keyIndexesFor } from "./indexes.ts";
import { type ForeignKey, type MappedTable, mergeKeys } from "./plan.ts";

/** The other tables that a policy names. */
export interface ListedTables {
  /** With those in `children`. */
  cascade: readonly Relation[];
  children: TableSpec["children"];
  setNull?: readonly Relation[];
  /** In a map only `belongsTo` makes a row go, so a key that would cascade blocks instead. */
  mapped?: MappedTable | undefined;
  /** The keys between archive tables, which their sources had. They count where both tables are listed. */
  inherited?: readonly KeyConstraint[];
}

/** The foreign keys that refer to a table and to those in its `cascade`, and what each means for the policy. */
export class ReferenceGraph {
  readonly #sql: Sql;
  readonly #table: Relation;
  readonly #cascade: readonly Relation[];
  readonly #setNull: readonly Relation[];
  readonly #blocksCascades: boolean;
  /** The table, and each listed one that some chain of keys leads to from it. */
  readonly #keysTo = new Map<Relation, KeyConstraint[]>();

  private constructor(sql: Sql, table: Relation, { cascade, setNull = [], mapped }: ListedTables) {
    this.#sql = sql;
    this.#table = table;
    this.#cascade = cascade;
    this.#setNull = setNull;
    this.#blocksCascades = mapped !== undefined;
  }

  static async read(sql: Sql, table: Relation, listed: ListedTables): Promise<ReferenceGraph> {
    const graph = new ReferenceGraph(sql, table, listed);
    const reached = new Set([table]);
    for (const parent of reached) {
      const keys = [...(await foreignKeysTo(sql, parent))];
      if (parent === table) keys.push(...(await declaredKeys(sql, table, listed.children)));
      for (const key of listed.inherited ?? []) {
        const isSame = ({ referringRoot, referringColumns }: KeyConstraint): boolean =>
          referringRoot === key.referringRoot &&
          referringColumns.toSorted().join() === key.referringColumns.toSorted().join();
        if (key.referredOids.includes(parent.oid) && graph.#listed(key) && !keys.some(isSame)) keys.push(key);
      }
      graph.#keysTo.set(parent, keys);
      for (const child of keys.flatMap((key) => graph.#listed(key) ?? [])) reached.add(child);
    }
    return graph;
  }

  /**
   * The keys through which a held row preserves others.
   * To err on the safe side, a key on one partition counts for its whole table.
   */
  preservingKeys(): ForeignKey[] {
    const keys = [...this.#keysTo].flatMap(([parent, referring]) =>
      referring.flatMap((foreignKey) => {
        const child = this.#listed(foreignKey);
        if (!child || foreignKey.hasPeriod) return [];
        const key = asKey(foreignKey, child, parent, "delete");
        return key.toOids.length < parent.family.length ? key : { ...key, fromOids: child.family };
      }),
    );
    return mergeKeys(keys);
  }

  /** The keys that a delete meets, exactly as Postgres applies them. Throws if one would write to a table that is not listed. */
  async deletingKeys(role: string): Promise<{ keys: ForeignKey[]; missingIndexes: string[] }> {
    const acting: ForeignKey[] = [];
    const blocking: ForeignKey[] = [];
    const periods: ForeignKey[] = [];
    const missingIndexes: string[] = [];
    const deletedFrom = new Set([this.#table]);
    for (const parent of deletedFrom) {
      for (const foreignKey of this.#keysTo.get(parent) ?? []) {
        const referring = await describeRelation(this.#sql, foreignKey.referring);
        const known = this.#listed(foreignKey) ?? this.#own(foreignKey) ?? this.#changeable(foreignKey);
        const isHeldBack = !known && foreignKey.onDelete !== "block";
        if (isHeldBack && !this.#blocksCascades) throw unlisted(foreignKey, parent, referring);
        if (known || isHeldBack) requireSchemas(foreignKey.closedSchemas, foreignKey.name, role);
        // Grants are usually on the top of a partitioned table, and give nothing on a partition read directly.
        const from =
          known ?? (referring.canSelect ? referring : await describeRelation(this.#sql, foreignKey.referringRoot));
        if (isHeldBack) requireSelectable(from, role);
        missingIndexes.push(...keyIndexesFor(known ?? referring, foreignKey.referringColumns));
        const key = asKey(foreignKey, from, parent, await this.#effectOf(foreignKey, from));
        if (key.effect === "delete") deletedFrom.add(from);
        // Where Lapse cannot look for referring rows, the constraint's own error tells it the same, more slowly.
        const canLook = from.canUseSchema && from.canSelect && foreignKey.closedSchemas.length === 0;
        if (key.effect !== "block") acting.push({ ...key, isCascade: foreignKey.onDelete === "delete" });
        else if (canLook) (foreignKey.hasPeriod ? periods : blocking).push(key);
      }
    }
    return { keys: [...blocking, ...withOwnership(this.#table, acting, [...blocking, ...periods])], missingIndexes };
  }

  /** The first listed table that no chain of keys leads to. */
  unrelated(): Relation | undefined {
    const keys = [...this.#keysTo.values()].flat();
    return (
      this.#cascade.find(({ family }) => !keys.some(({ referring }) => family.includes(referring))) ??
      this.#setNull.find((table) => !keys.some((key) => this.#changeable(key) === table))
    );
  }

  async #effectOf(key: KeyConstraint, from: Relation): Promise<ForeignKey["effect"]> {
    if (key.onDelete !== "change") return this.#listed(key) && !key.hasPeriod ? "delete" : "block";
    // Changing a column that is itself referred to would go on to change rows that nobody has looked at.
    return (await isFollowedOnUpdate(this.#sql, from, key.referringColumns)) ? "block" : "change";
  }

  #listed({ referring }: KeyConstraint): Relation | undefined {
    return this.#cascade.find(({ family }) => family.includes(referring));
  }

  #changeable({ referring, onDelete }: KeyConstraint): Relation | undefined {
    return onDelete === "change" ? this.#setNull.find(({ family }) => family.includes(referring)) : undefined;
  }

  #own({ referring }: KeyConstraint): Relation | undefined {
    return this.#table.family.includes(referring) ? this.#table : undefined;
  }
}

export function asKey(
  foreignKey: KeyConstraint,
  from: Relation,
  to: Relation,
  effect: ForeignKey["effect"],
): ForeignKey {
  const { name, referringOids: fromOids, referredOids: toOids, referringColumns, comparisons, mayShare } = foreignKey;
  // A child by inheritance can have a key on a column that its parent lacks.
  for (const column of referringColumns) requireColumn(from, column, name);
  for (const column of foreignKey.referredColumns) requireColumn(to, column, name);
  return { name, from, to, fromOids, toOids, columns: referringColumns, comparisons, effect, mayShare };
}

function unlisted({ name, onDelete }: KeyConstraint, parent: Relation, referring: Relation): Unusable {
  return new Unusable(
    "UnlistedCascade",
    `Deleting from ${parent.sql} would ${onDelete} rows of ${referring.sql}, through ${name}. Add that table to ${onDelete === "change" ? "setNull" : "cascade"} to allow it, or make the key ON DELETE NO ACTION.`,
  );
}

/**
 * Lapse follows keys that Postgres would not, and a key between dependents can lead on to those of a live row.
 * This marks each of the `acting` keys that could, with the keys that tell whose a referring row is.
 */
function withOwnership(table: Relation, acting: readonly ForeignKey[], blocking: readonly ForeignKey[]): ForeignKey[] {
  const keys = mergeKeys(acting);
  const deleting = keys.filter(({ effect }) => effect === "delete");
  const isPlainDelete = deleting.every(({ isCascade }) => isCascade);
  const marked = keys.map((key): ForeignKey => {
    const own = [...keys, ...blocking].filter(({ from }) => from === key.from);
    const isOnlyOwner = own.length === 1 && !areKin(table, key.from.oid);
    if (isPlainDelete || key.effect !== "delete" || key.to === table || isOnlyOwner) return key;
    const higher = reachedWithout(key.from, table, deleting);
    const { above = [], others = [] } = Object.groupBy(own, ({ to }) => (higher.has(to) ? "above" : "others"));
    return { ...key, ownership: { above, others } };
  });
  return marked.some(({ ownership }) => ownership) ? marked : keys.map((key) => ({ ...key, isCascade: false }));
}

function reachedWithout(avoided: Relation, table: Relation, keys: readonly ForeignKey[]): Set<Relation> {
  const reached = new Set([table]);
  for (const parent of reached)
    for (const { from, to } of keys) if (to === parent && from !== avoided) reached.add(from);
  return reached;
}
