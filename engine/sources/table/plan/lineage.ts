// Works out the policies of a namespace's archive tables, from those that fill them and those that erase from their sources.

import type { Sql } from "../../../db/database.ts";
import { ARCHIVE_PREFIX, archivePolicySpec, archivesIn } from "../../../rules/archivePolicies.ts";
import { isDerived } from "../../../rules/derivedPolicies.ts";
import type { PolicySpec } from "../../../rules/policy.ts";
import { currentVersion, type DerivedPolicy, type Policy, policiesOf, type Rules } from "../../../rules/rules.ts";
import { readingsOf } from "../../../rules/sqlName.ts";
import { type Archived, dependentTables, type TableSpec, tablesNamedBy } from "../../../rules/tablePolicy.ts";
import { readingCatalogOnce } from "../catalog/reading.ts";
import { NAMES_OF, resolveTables } from "../catalog/relations.sql.ts";
import { readClaims } from "./claims.ts";
import { specOf } from "./plan.ts";

/** A policy that someone wrote, and that is in force. */
interface Written {
  policy: Policy;
  spec: TableSpec;
  oid: number | undefined;
}

/** An archive table, and what is known of where its rows came from. */
interface Origin {
  name: string;
  of: string;
  keys: Archived["keys"];
  /** The policies that move rows to it now, as a table or as a dependent. */
  filling: Written[];
  earlier?: Policy;
}

type OidOf = (name: string) => number | undefined;

/** Whether the namespace has an archive table, or is about to. */
export function hasArchives(rules: Rules): boolean {
  const isFilling = (policy: Policy): unknown => !policy.deleted && specOf(policy)?.archive?.table;
  return archivesIn(rules).length > 0 || policiesOf(rules, "table").some(isFilling);
}

export async function deriveArchives(sql: Sql, rules: Rules): Promise<DerivedPolicy[]> {
  if (!hasArchives(rules)) return [];
  const tx = readingCatalogOnce(sql);
  const live = policiesOf(rules, "table").filter((policy) => !policy.deleted && !isDerived(policy));
  const specs = [...live, ...archivesIn(rules).map(({ policy }) => policy)].flatMap((policy) => specOf(policy) ?? []);
  const names = specs.flatMap((spec) => [...tablesNamedBy(spec), ...pairsOf(spec).flat(), ...namesIn(spec.archived)]);
  const oids = new Map((await resolveTables(tx, names)).map((oid, index) => [names[index], oid]));
  const written = live.flatMap((policy) => {
    const spec = specOf(policy);
    return spec ? { policy, spec, oid: oids.get(spec.name) } : [];
  });
  const origins = await originsOf(tx, rules, written, oids);
  const deriver = new Deriver(origins, written, (name) => oids.get(name));
  return origins.flatMap((origin) => deriver.policiesOn(origin));
}

function namesIn(archived: Archived | undefined): string[] {
  return archived ? [archived.of, ...archived.dependents, ...archived.keys.map(({ to }) => to)] : [];
}

/** Each table that a spec moves rows from, with its archive. */
function pairsOf({ name, archive }: TableSpec): [from: string, to: string][] {
  return archive?.table ? [[name, archive.table], ...Object.entries(archive.dependents ?? {})] : [];
}

/** It adds the names that it gives tables to `oids`. */
async function originsOf(
  tx: Sql,
  rules: Rules,
  written: readonly Written[],
  oids: Map<string | undefined, number | undefined>,
): Promise<Origin[]> {
  const found = new Map<number, Omit<Origin, "name">>();
  const claims = Map.groupBy(await readClaims(tx), ({ policyId }) => policyId);
  const stored = archivesIn(rules);
  // An archive that has been renamed is still one, also when another table has taken its name.
  const places = [
    ...stored.flatMap((each) =>
      (claims.get(each.policy.id) ?? []).flatMap(({ subjects, relation }) => (subjects ? { ...each, relation } : [])),
    ),
    ...stored.map((each) => ({ ...each, relation: oids.get(each.spec.name) })),
  ];
  for (const { policy, spec, relation } of places)
    if (relation) found.set(relation, { of: spec.archived.of, keys: spec.archived.keys, filling: [], earlier: policy });
  for (const each of written) {
    for (const [of, to] of pairsOf(each.spec)) {
      const oid = oids.get(to);
      const known = found.get(oid ?? 0) ?? { keys: [], filling: [] };
      if (oid) found.set(oid, { ...known, of, filling: [...known.filling, each] });
    }
  }

  const sources = [...found.values()].flatMap(({ of }) => oids.get(of) ?? []);
  const keys = Map.groupBy(await readKeys(tx, sources), ({ source }) => source);
  const named = await readNames(tx, [
    ...oids.values(),
    ...found.keys(),
    ...[...keys.values()].flat().map(({ parent }) => parent),
  ]);
  for (const [oid, name] of named) oids.set(name, oid);
  const children = Map.groupBy(
    written.flatMap(({ spec, oid }) => spec.children.map(({ table, on }) => ({ table, on, parent: oid }))),
    ({ table }) => oids.get(table),
  );
  return [...found].flatMap(([oid, origin]) => {
    const [name, source] = [named.get(oid), oids.get(origin.of)];
    // An archive that has been given its source's name is one no longer.
    if (name === undefined || source === oid) return [];
    if (source === undefined) return { ...origin, name };
    const present = [
      ...(keys.get(source) ?? []).map(({ parent, on, isLoose }) => ({ to: named.get(parent) ?? "", on, isLoose })),
      ...(children.get(source) ?? []).map(({ parent = 0, on }) => ({
        to: named.get(parent) ?? "",
        on,
        isLoose: false,
      })),
    ];
    // A key that the source has lost still says whose its archived rows are.
    const columnsOf = ({ on }: Archived["keys"][number]): string => Object.keys(on).sort().join();
    const lost = origin.keys.filter((key) => !present.some((each) => columnsOf(each) === columnsOf(key)));
    const all = [...present, ...lost].filter(({ to }) => oids.get(to) !== undefined);
    const distinct = new Map(all.map((key) => [`${key.to} ${columnsOf(key)}`, key]));
    const inOrder = [...distinct.keys()].sort().flatMap((id) => distinct.get(id) ?? []);
    return { ...origin, name, of: named.get(source) ?? origin.of, keys: inOrder };
  });
}

class Deriver {
  readonly #oidOf: OidOf;
  readonly #onTable: Map<number | undefined, Written[]>;
  /** By a table: the archives of the tables that refer to it. */
  readonly #referring = new Map<number | string, Origin[]>();

  constructor(origins: readonly Origin[], written: readonly Written[], oidOf: OidOf) {
    this.#oidOf = oidOf;
    this.#onTable = Map.groupBy(
      written.filter(({ oid }) => oid !== undefined),
      ({ oid }) => oid,
    );
    for (const origin of origins) {
      for (const { to } of origin.keys.filter(({ isLoose }) => !isLoose))
        this.#referring.set(this.#idOf(to), [...(this.#referring.get(this.#idOf(to)) ?? []), origin]);
    }
  }

  /** The archive's main policy, and one for each other policy that erases its source's rows. */
  policiesOn(origin: Origin): DerivedPolicy[] {
    const { name, of, keys, filling, earlier } = origin;
    const onSource = this.#onTable.get(this.#oidOf(of)) ?? [];
    const before = earlier && specOf(earlier);
    const followed =
      onSource.find((each) => filling.includes(each)) ??
      onSource.find(({ policy }) => policy.name === before?.archived?.policy);
    const model = followed?.policy ?? earlier ?? (filling[0] as Written).policy;
    const modelSpec = currentVersion(model)?.spec as PolicySpec;
    const own = followed ? this.#erasing(origin, followed) : before && erasingOf(before, true);
    const dependents = [...(before?.archived?.dependents ?? []), ...(followed ? dependentTables(followed.spec) : [])];
    const main = this.#policy(origin, name, own ?? { subjects: {} }, {
      ...modelSpec,
      erasure: own !== undefined && modelSpec.erasure,
      archived: {
        ...(before?.archived ?? followedIn(model)),
        ...(followed && followedIn(model)),
        of,
        keys,
        dependents,
      },
    });
    const others = [
      ...onSource.flatMap((each) => (each === followed ? [] : { ...each, table: this.#erasing(origin, each) })),
      ...this.#erasingAbove(origin, onSource),
    ];
    const erasing = others.flatMap(({ policy, spec, table }) => {
      const whole = currentVersion(policy)?.spec as PolicySpec;
      const archived = { ...followedIn(policy), of, keys: [], dependents: [...dependents, ...dependentTables(spec)] };
      return whole.erasure ? this.#policy(origin, `${name}:${policy.name}`, table, { ...whole, archived }) : [];
    });
    return [main, ...erasing];
  }

  /** Every row in an archive passed the tests of the policy that moved it, whatever those are now. */
  #erasing({ filling }: Origin, written: Written): Partial<TableSpec> {
    return erasingOf(written.spec, !filling.includes(written));
  }

  /** The policies that erase the source's rows as dependents, where those rows have their parent's account in a key. */
  #erasingAbove({ of, keys }: Origin, onSource: readonly Written[]): (Written & { table: object })[] {
    const referred = new Set(keys.flatMap(({ to }) => this.#onTable.get(this.#oidOf(to)) ?? []));
    return [...referred].flatMap((parent) => {
      const { subjects, where, condition } = parent.spec;
      const takesSource = dependentTables(parent.spec).some((name) => this.#idOf(name) === this.#idOf(of));
      const own = keys.filter(({ to, isLoose }) => !isLoose && this.#oidOf(to) === parent.oid);
      const byAccount = subjects.accounts.map((account) =>
        own.flatMap(({ on }) => Object.keys(on).filter((column) => readingsOf(account).includes(on[column] ?? ""))),
      );
      const isWhole = where.length === 0 && !condition && byAccount.every((columns) => columns.length > 0);
      const table = { subjects: { accounts: [...new Set(byAccount.flat())] } };
      return takesSource && isWhole && !onSource.includes(parent) ? { ...parent, table } : [];
    });
  }

  #policy(origin: Origin, name: string, table: object, model: PolicySpec & { archived: Archived }): DerivedPolicy {
    const { guard, erasure } = model;
    const archived = { ...model.archived, dependents: [...new Set(model.archived.dependents)].sort() };
    const cascade = "clear" in table ? [] : this.#cascadeOf(origin, archived.dependents);
    const written = {
      table: { store: model.table?.store, name: origin.name, ...table, cascade },
      guard,
      erasure,
      archived,
    };
    return { name: ARCHIVE_PREFIX + name, written, spec: archivePolicySpec.parse(written) };
  }

  /** The archives of those of the dependents that keys lead to, through archives alone. */
  #cascadeOf(origin: Origin, dependents: readonly string[]): string[] {
    const [listed, cascade] = [new Set(dependents.map((name) => this.#idOf(name))), new Set<Origin>()];
    const reached = new Set([origin]);
    for (const parent of reached) {
      for (const child of this.#referring.get(this.#idOf(parent.of)) ?? []) {
        if (!listed.has(this.#idOf(child.of))) continue;
        cascade.add(child);
        reached.add(child);
      }
    }
    return [...cascade].map(({ name }) => name).sort();
  }

  /** A table that has been dropped is known by its name. */
  #idOf(name: string): number | string {
    return this.#oidOf(name) ?? name;
  }
}

function followedIn({ name, schema }: Policy): Pick<Archived, "policy" | "schema"> {
  return { policy: name, ...(schema !== undefined && { schema }) };
}

/** The fields that say what an erasure takes. */
function erasingOf({ subjects, where, condition, clear, stamp }: TableSpec, withTests: boolean): Partial<TableSpec> {
  return {
    subjects,
    ...(withTests && where.length > 0 && { where }),
    ...(withTests && condition && { condition }),
    ...(Object.keys(clear ?? {}).length > 0 && { clear, stamp }),
  };
}

const ROOT = (relation: string): string => `coalesce(pg_partition_root(${relation}), ${relation})::oid`;

/** The foreign keys from these tables, or from any of their partitions. */
function readKeys(
  tx: Sql,
  oids: readonly number[],
): Promise<{ source: number; parent: number; on: Record<string, string>; isLoose: boolean }[]> {
  return tx.query(
    `SELECT DISTINCT source, ${ROOT("confrelid")} AS parent, confdeltype IN ('n', 'd') AS "isLoose",
            jsonb_object(${NAMES_OF("conrelid", "conkey")}, ${NAMES_OF("confrelid", "confkey")}) AS "on"
       FROM unnest($1::oid[]) source JOIN pg_constraint ON contype = 'f' AND ${ROOT("conrelid")} = ${ROOT("source")} ORDER BY 1, 2, 3, 4`,
    [oids],
  );
}

async function readNames(tx: Sql, oids: readonly (number | undefined)[]): Promise<Map<number, string>> {
  const rows = await tx.query<{ oid: number; name: string }>(
    "SELECT oid, format('%s.%I', relnamespace::regnamespace, relname) AS name FROM pg_class WHERE oid = ANY($1::oid[])",
    [oids.filter(Boolean)],
  );
  return new Map(rows.map(({ oid, name }) => [oid, name]));
}
