import type { Sql } from "../../../db/database.ts";
import { sumOf } from "../../../rules/count.ts";
import { type DataMap, type DataMapSpec, entryNamed, type MapEntry } from "../../../rules/dataMap.ts";
import { MAP_PREFIX } from "../../../rules/mapPolicies.ts";
import { ACCOUNT } from "../../../rules/people.ts";
import { policiesOf, type Rules } from "../../../rules/rules.ts";
import { foreignKeysTo, type KeyOutline, outlineKeys } from "../catalog/foreignKeys.sql.ts";
import { readingCatalogOnce } from "../catalog/reading.ts";
import { areKin, describeRelation, familiesOf, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { asUnusable, requireColumn, requireSelectable, Unusable } from "../catalog/requirements.ts";
import { shapeStamp } from "../catalog/stamps.sql.ts";
import { clearingOf } from "../plan/clearing.ts";
import { columnIn } from "../plan/inheritance.ts";
import type { Belonging, MappedTable, SubjectColumn } from "../plan/plan.ts";
import { beginInspecting, type Inspecting } from "../plan/selection.ts";
import { asOneColumn, type Linking, linkOf } from "./links.ts";

/** Rights and other namespaces' claims can change while the stamp stays. */
const FRESH_MILLISECONDS = 30_000;
/** The most ways from one table to its owners. Each is a subquery in every batch. */
const MOST_WAYS = 50;

/** A map resolved against the catalog. */
export interface MapPlan {
  /** Those that fit, each after the tables that it belongs to. */
  tables: MappedTable[];
  /** Those that do not. Each may still be a table, under its name or an earlier one. */
  broken: { oids: number[]; cause: Unusable; hasPeople?: boolean }[];
  /** The tables with `personal: false`. */
  impersonal: number[];
  keys: readonly KeyOutline[];
}

const cache = new WeakMap<
  DataMap,
  { plan: MapPlan; oids: string; relations: number[]; stamp: string; readAt: number }
>();

/** The namespace's map as the catalog now has it. It needs a transaction. */
export async function readMap(sql: Sql, rules: Rules): Promise<MapPlan | undefined> {
  const { map } = rules;
  if (!map) return undefined;
  const names = Object.keys(map.spec.tables);
  const named = await resolveTables(sql, names);
  const known = cache.get(map);
  const isFresh = known?.oids === named.join() && performance.now() - known.readAt < FRESH_MILLISECONDS;
  if (isFresh && known.stamp === (await shapeStamp(sql, known.relations))) return known.plan;

  // The stamp comes first, so that a change during the reading shows the next time.
  const relations = await familiesOf(
    sql,
    named.filter((oid) => oid !== undefined),
  );
  const stamp = await shapeStamp(sql, relations);
  const inspecting = await beginInspecting(readingCatalogOnce(sql), rules.namespace);
  const plan = await new MapReader(inspecting, rules, map.spec, named, await outlineKeys(inspecting.tx)).read();
  cache.set(map, { plan, oids: named.join(), relations, stamp, readAt: performance.now() });
  return plan;
}

/** The same, for work that would be wrong with a part of the map. */
export async function readWholeMap(sql: Sql, rules: Rules): Promise<MapPlan | undefined> {
  const plan = await readMap(sql, rules);
  if (plan?.broken[0]) throw plan.broken[0].cause;
  return plan;
}

/** What the map says of a table, or of one that shares rows with it. */
export function mappedAs(map: MapPlan | undefined, table: Relation): MappedTable | Unusable | "impersonal" | undefined {
  const isAny = (oids: readonly number[]): boolean => oids.some((oid) => areKin(table, oid));
  return (
    map?.tables.find((each) => isAny([each.table.oid, ...each.formerOids])) ??
    map?.broken.find(({ oids }) => isAny(oids))?.cause ??
    (map && isAny(map.impersonal) ? "impersonal" : undefined)
  );
}

class MapReader implements Linking {
  readonly tx: Sql;
  readonly keys: readonly KeyOutline[];
  readonly #inspecting: Inspecting;
  readonly #spec: DataMapSpec;
  /** By an entry's name: the table that has the name, and then any that had it. */
  readonly #oids = new Map<string, number[]>();
  /** Null while it is being read. */
  readonly #read = new Map<string, MappedTable | Unusable | null>();
  readonly #tables: MappedTable[] = [];

  constructor(
    inspecting: Inspecting,
    rules: Rules,
    spec: DataMapSpec,
    named: readonly (number | undefined)[],
    keys: readonly KeyOutline[],
  ) {
    [this.#inspecting, this.tx, this.#spec, this.keys] = [inspecting, inspecting.tx, spec, keys];
    const policyIds = new Map(policiesOf(rules, "table").map(({ name, id }) => [name, id]));
    for (const [index, name] of Object.keys(spec.tables).entries()) {
      const claims = inspecting.claims.filter(({ policyId }) => policyId === policyIds.get(MAP_PREFIX + name));
      this.#oids.set(name, [...new Set([named[index] ?? [], claims.map(({ relation }) => relation)].flat())]);
    }
  }

  async read(): Promise<MapPlan> {
    const plan: MapPlan = { tables: this.#tables, broken: [], impersonal: [], keys: this.keys };
    for (const [name, oids] of this.#oids) {
      const found = this.#spec.tables[name]?.personal ? await this.#entry(name).catch(asUnusable) : undefined;
      const hasPeople = Object.values(this.#spec.people).some(({ table }) => entryNamed(this.#spec, table) === name);
      if (found instanceof Unusable) plan.broken.push({ oids, cause: found, hasPeople });
      else if (!found) plan.impersonal.push(...oids.slice(0, 1));
    }
    for (const mapped of this.#tables) {
      for (const link of mapped.links) link.people = this.#peopleWith(link.identifier);
      const cause = await this.#addSharers(mapped).catch(asUnusable);
      if (cause) plan.broken.push({ oids: [], cause });
    }
    this.#rank();
    return plan;
  }

  async oidOf(name: string): Promise<number> {
    const oid = this.#oids.get(entryNamed(this.#spec, name) ?? "")?.[0] ?? (await resolveTables(this.tx, [name]))[0];
    if (oid !== undefined) return oid;
    throw new Unusable(
      "NoSuchTable",
      `There is no table ${name}. Write it as SQL does: schema.table, with mixed case in double quotes.`,
    );
  }

  async parentAt(oid: number): Promise<MappedTable> {
    const [name] =
      [...this.#oids].find(([name, oids]) => oids.includes(oid) && this.#spec.tables[name]?.personal) ?? [];
    if (name !== undefined) return this.#entry(name);
    const { sql } = await describeRelation(this.tx, oid);
    throw new Unusable("NoOwner", `It belongs to ${sql}, whose rows the map gives to nobody.`);
  }

  async #entry(name: string): Promise<MappedTable> {
    if (this.#read.get(name) === null)
      throw new Unusable(
        "Cycle",
        `${name} belongs to itself, directly or through other tables. Link each to its own owner.`,
      );
    if (!this.#read.has(name)) {
      this.#read.set(name, null);
      const found = await this.#resolve(name).catch(asUnusable);
      const isOwnCause = found instanceof Unusable && !this.#read.values().some((each) => each === found);
      this.#read.set(name, isOwnCause ? new Unusable(found.reason, `In the map, ${name}: ${found.message}`) : found);
    }
    const found = this.#read.get(name) as MappedTable | Unusable;
    if (found instanceof Unusable) throw found;
    return found;
  }

  async #resolve(name: string): Promise<MappedTable> {
    const { belongsTo, erase = {}, archiveOf = "", isInherited } = this.#spec.tables[name] as MapEntry;
    const table = await describeRelation(this.tx, await this.oidOf(name));
    await this.#inspecting.requireReadable(table);
    const twin = [...this.#oids].find(([other, [oid]]) => other !== name && areKin(table, oid));
    if (twin) throw new Unusable("NamedTwice", `It has the same rows as ${twin[0]}. Keep one of the two.`);
    const source = isInherited ? await this.#entry(archiveOf) : undefined;
    const links = source
      ? source.links.map((link) => ({ ...link, column: columnIn(table, link.column) }))
      : await this.#withArchives(await Array.fromAsync(belongsTo, (link) => linkOf(this, table, link)));
    const { clear } = await clearingOf(this.tx, table, { clear: erase.clear, stamp: erase.stamp ?? [] });
    const formerOids = this.#oids.get(name)?.slice(1) ?? [];
    const mapped = {
      name,
      table,
      formerOids,
      erase,
      clear,
      person: source ? personInArchive(table, source) : this.#personIn(name, table),
      links,
      sharers: [],
      rank: 0,
    };
    if (waysFrom(mapped) > MOST_WAYS)
      throw new Unusable(
        "TooManyWays",
        `It has more than ${MOST_WAYS} ways to its owners. Leave out links that lead to the same person.`,
      );
    this.#tables.push(mapped);
    return mapped;
  }

  /** A row's parent may have been moved, so each link also leads to the archives of the parent's table. */
  async #withArchives(links: readonly Belonging[]): Promise<Belonging[]> {
    const all = [...links];
    for (const [name, { archiveOf, personal }] of Object.entries(this.#spec.tables)) {
      for (const { parent, ...link } of archiveOf !== undefined && personal ? links : []) {
        if (!parent || parent.mapped.name !== archiveOf) continue;
        // The map may itself give an archive's rows to its source's, or name the archive as the parent.
        if (this.#read.get(name) === null || links.some((each) => each.parent?.mapped.name === name)) continue;
        const mapped = await this.#entry(name);
        all.push({ ...link, parent: { ...parent, mapped, column: columnIn(mapped.table, parent.column) } });
      }
    }
    return all;
  }

  #personIn(name: string, table: Relation): MappedTable["person"] {
    const kinds = Object.entries(this.#spec.people);
    const [kind, { identifiers = {} } = {}] =
      kinds.find(([, each]) => entryNamed(this.#spec, each.table) === name) ?? [];
    if (kind === undefined) return undefined;
    if (table.primaryKey.length === 0)
      throw new Unusable("NoPrimaryKey", "A person is known by their table's primary key, and it has none.");
    const column = asOneColumn(
      table.primaryKey.map((each) => requireColumn(table, each, "The primary key")),
      true,
    );
    const named = Object.entries(identifiers).map(([identifier, written]): SubjectColumn => {
      const own = requireColumn(table, written, `people.${kind}.identifiers`);
      return { kind: "accounts", column: own, identifier, isAccount: identifier === ACCOUNT, isNamedOnly: true };
    });
    const isKey = (each: SubjectColumn): boolean => each.isAccount === true && each.column.name === column.name;
    const isAccount = named.some(isKey) || !kinds.some(([, each]) => ACCOUNT in each.identifiers);
    return {
      key: { kind: "accounts", column, identifier: kind, isAccount },
      identifiers: named.filter((each) => !isKey(each)),
    };
  }

  #peopleWith(identifier: string | undefined): NonNullable<Belonging["people"]> {
    return this.#tables.flatMap((mapped) =>
      (mapped.person?.identifiers ?? []).flatMap((each) =>
        each.identifier === identifier ? { mapped, column: each.column } : [],
      ),
    );
  }

  /** Each table that can refer to a row which is someone's only by being referred to, other than that row's own dependents. */
  async #addSharers(mapped: MappedTable): Promise<void> {
    const reversed = mapped.links.flatMap(({ parent, isReversed }) => (isReversed && parent ? parent : []));
    if (reversed.length === 0) return;
    for (const { mapped: parent, comparisons = [] } of reversed) {
      const flipped = comparisons.map((each) => ({ ...each, referred: each.referring, referring: each.referred }));
      mapped.sharers.push({ table: parent.table, mapped: parent, comparisons: flipped });
    }
    for (const { referringRoot, referringColumns, comparisons } of await foreignKeysTo(this.tx, mapped.table)) {
      const other = this.#tables.find(({ table }) => areKin(table, referringRoot));
      const names = referringColumns.join();
      const isDependent = other?.links.some(({ parent, column }) => parent?.mapped === mapped && column.name === names);
      if (isDependent || reversed.some((parent) => parent.mapped === other && parent.column.name === names)) continue;
      const table = other?.table ?? (await describeRelation(this.tx, referringRoot));
      requireSelectable(table, this.#inspecting.role);
      mapped.sharers.push({ table, mapped: other, comparisons });
    }
  }

  /** A table comes after all that refer to it. A cycle of foreign keys is cut where it is met. */
  #rank(): void {
    const at = new Map(this.#tables.map((mapped) => [mapped.table.oid, mapped]));
    const declared = this.keys.map(({ child, parent }) => [at.get(child), at.get(parent)]);
    const linked = this.#tables.flatMap((mapped) =>
      mapped.links.map(({ parent, isReversed }) => (isReversed ? [parent?.mapped, mapped] : [mapped, parent?.mapped])),
    );
    const referring = Map.groupBy([...linked, ...declared], ([, to]) => to);
    const seen = new Set<MappedTable>();
    const visit = (mapped: MappedTable): number => {
      if (seen.has(mapped)) return mapped.rank;
      seen.add(mapped);
      const below = (referring.get(mapped) ?? []).flatMap(([from]) => (from && from !== mapped ? visit(from) + 1 : []));
      mapped.rank = Math.max(0, ...below);
      return mapped.rank;
    };
    for (const mapped of this.#tables) visit(mapped);
  }
}

function personInArchive(archive: Relation, { person }: MappedTable): MappedTable["person"] {
  const own = (subject: SubjectColumn): SubjectColumn => ({ ...subject, column: columnIn(archive, subject.column) });
  return person && { key: own(person.key), identifiers: person.identifiers.map(own) };
}

function waysFrom({ person, links }: Pick<MappedTable, "person" | "links">): number {
  return Number(person !== undefined) + sumOf(links, ({ parent }) => (parent ? waysFrom(parent.mapped) : 1));
}
