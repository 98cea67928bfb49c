import type { Sql } from "../../../db/database.ts";
import { currentVersion, isSamePolicy, type PolicyName, policiesOf, type Rules } from "../../../rules/rules.ts";
import { dependentTables, servesErasureAlone, type TableSpec, tablesNamedBy } from "../../../rules/tablePolicy.ts";
import type { ActionPlan } from "../actions/action.ts";
import { actionsOf } from "../actions/actions.ts";
import { requireRights, requireWritable } from "../actions/rights.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import { type Answers, readingCatalogOnce } from "../catalog/reading.ts";
import { describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { findColumn, requireColumn, requireOrdinary, Unusable } from "../catalog/requirements.ts";
import { ownColumns } from "../map/owning.ts";
import { type MapPlan, mappedAs } from "../map/read.ts";
import { writesOf } from "../sql/expression.ts";
import { filesLeftBehind, orphaning, unknownArchive } from "./archiveObstacles.ts";
import { requireOwnNamespace } from "./claims.ts";
import { fileColumnsOf } from "./fileColumns.ts";
import { HoldReach } from "./holdReach.ts";
import { findClockIndex, isSmall, keyIndexesFor, PLAIN_INDEX } from "./indexes.ts";
import { Inheritance } from "./inheritance.ts";
import { checkLargeObjects } from "./largeObjects.ts";
import { minimumsOn } from "./minimums.ts";
import type { MappedTable, TablePlan } from "./plan.ts";
import { ReferenceGraph } from "./references.ts";
import { beginInspecting, selectionOf } from "./selection.ts";
import { asErasuresCompare, asHoldsCompare } from "./subjects.ts";

export interface Inspection {
  plan: TablePlan;
  /** Set if deleting would scan a large table, or leave large objects behind. It stops the deleting, and not an export. */
  unfit: Unusable | undefined;
  /**
   * Set if a hold relies on another policy that is broken.
   * It stops deletes, but the spec is admitted, or two policies could wait for each other.
   */
  lostReach: Unusable | undefined;
  /** The same for a minimum, or another policy's `purgeId`, that no longer fits its table. It stops no export. */
  lostRule: Unusable | undefined;
}

/** Resolves a spec against the catalog, in a transaction. Throws `Unusable` if deleting under it would be unsafe or impossible. */
export async function inspect(
  sql: Sql,
  policy: PolicyName,
  spec: TableSpec,
  rules: Rules,
  answers?: Answers,
): Promise<Inspection> {
  const tx = readingCatalogOnce(sql, answers);
  const { table, cascade: listed, setNull } = await describeTables(tx, spec);
  const inspecting = await beginInspecting(tx, rules.namespace);
  const tables = [...new Set([table, ...listed, ...setNull])];
  await requireOwnNamespace(tx, rules.namespace, inspecting.claims, tables);

  const inheritance = await Inheritance.around(inspecting, rules, tables);
  const reach = await HoldReach.around(inspecting, rules, policy, { ...spec, oid: table.oid }, inheritance);
  const asArchive = inheritance.of(table);
  const mapped = asArchive && !spec.isFromMap ? undefined : mapEntryFor(reach.map, table, spec);
  const own = await inheritance.subjectsIn(table, spec.subjects);
  const subjects = reach.subjectsOf(table, own);
  const graph = await ReferenceGraph.read(tx, table, {
    cascade: listed,
    children: spec.children,
    setNull,
    mapped,
    inherited: inheritance.constraints,
  });
  const actions = actionsOf(spec);
  const { write } = actions[0];
  let acting: ActionPlan = {};
  for (const action of actions)
    acting = { ...acting, ...(await action.check({ ...inspecting, table, graph, inheritance }, spec)) };
  const { keys = [], clear = [], stamp = [], partitions = [], missingIndexes = [] } = acting;
  requireRelated(graph.unrelated(), table, setNull);
  const cascade = [...listed, ...setNull].map((child) => ({
    table: child,
    subjects: reach.subjectsOfDependent(child, table, subjects),
    keepsRows: setNull.includes(child),
  }));
  requireRights({ write, table, cascade, keys, clear, stamp }, spec, inspecting.role);
  await requireWritable(tx, { write, table, cascade, keys, clear, stamp });

  // An archive's own policy has the SQL of a policy on its source.
  const written = (spec.archived && asArchive?.source) ?? table;
  const selection = { ...(await selectionOf({ ...inspecting, table: written, writes: writesOf(spec) }, spec)), table };
  const tree = { table, subjects, preserving: graph.preservingKeys(), cascade };
  const { minimums, lost } = await minimumsOn(inspecting, rules, { tables, reach, own, clear });
  const emptied = [...new Set([table, ...keys.flatMap(({ from, effect }) => (effect === "delete" ? from : []))])];
  const current = policiesOf(rules, "table").find((each) => isSamePolicy(each, policy));
  const filing = { ...policy, spec, purge: (current && currentVersion(current)?.spec.purge) ?? [] };
  const { files, lost: lostFiles } = await fileColumnsOf(inspecting, rules, filing, emptied, clear);
  const { hasLargeObjects, obstacle } = await checkLargeObjects(tx, spec, write === "none" ? [] : emptied, clear);
  if (spec.archive?.target && files[0])
    throw new Unusable(
      "NoArchive",
      `Policy ${files[0].policy} purges the files that ${files[0].table.sql} names, so an archived row would name a file that is gone. Remove archive.`,
    );
  const accounts = mapped ? ownColumns(mapped) : own.filter(({ kind }) => kind === "accounts");
  const record = own.find(({ kind, column, via }) => kind === "records" && !column.isArray && !via)?.column;
  const sourceKey = asArchive?.source?.primaryKey.filter((name) => findColumn(table, name)) ?? [];
  const key = table.primaryKey.length > 0 ? table.primaryKey : sourceKey;
  const isInForce = current !== undefined && !current.deleted && currentVersion(current)?.spec.table === spec;
  const {
    moves = [],
    trouble = filesLeftBehind(files) ?? (isInForce ? unknownArchive(moves, inheritance) : undefined),
  } = acting.archive ?? {};
  const archive = acting.archive && { moves, trouble };
  const plan: TablePlan = {
    ...tree,
    ...selection,
    write,
    clear,
    stamp,
    keys,
    partitions,
    archive,
    minimums,
    files,
    hasLargeObjects,
    index: PLAIN_INDEX,
    accounts: accounts.flatMap(asErasuresCompare),
    nearAccounts: accounts.map((subject) => asHoldsCompare({ ...subject, takesLess: true })),
    mapped,
    identity: record ? [record] : key.map((name) => requireColumn(table, name, "The primary key")),
    owners: [...(await reach.ownersOf(tree)), ...(await reach.ancestorsOf(inspecting, tree))],
  };
  const { index, missing } = await findClockIndex(tx, plan, spec);
  const isUnserved = index.absent && spec.scanEvery === undefined && !servesErasureAlone(spec) && !isSmall(table);
  const forLookups = [
    // Nobody would see that an archive's own policy had stopped. The policy that fills the archive asks for the index.
    ...(spec.archived ? [] : missingIndexes),
    ...own.flatMap(({ via }) => via?.missingIndexes ?? []),
    ...files.flatMap((file) => keyIndexesFor(file.table, [file.column.name])),
  ];
  return {
    plan: { ...plan, index },
    unfit:
      missingIndex(spec, isUnserved ? missing : undefined, forLookups) ??
      obstacle ??
      orphaning(asArchive, spec, listed, inheritance) ??
      archive?.trouble,
    lostReach: reach.lost,
    lostRule: lost ?? lostFiles,
  };
}

/** The table of the map that a policy stands for, if it does. Throws if a policy with no `subjects` is on a table that the map lacks. */
function mapEntryFor(
  map: MapPlan | undefined,
  table: Relation,
  { needsMap, isFromMap }: TableSpec,
): MappedTable | undefined {
  const mapped = needsMap ? mappedAs(map, table) : "impersonal";
  if (mapped === undefined)
    throw new Unusable(
      "NoSubjects",
      `subjects is required, since no DataMap has ${table.sql}. Name the columns through which holds reach it, or write {} if there are none.`,
    );
  if (!isFromMap) return undefined;
  if (mapped instanceof Unusable) throw mapped;
  if (mapped === "impersonal")
    throw new Unusable("NoSubjects", `The DataMap gives the rows of ${table.sql} to nobody.`);
  return mapped;
}

/** Describes the tables that a spec names. One that is named twice gives the same object. */
async function describeTables(
  tx: Sql,
  spec: TableSpec,
): Promise<{ table: Relation; cascade: Relation[]; setNull: Relation[] }> {
  const names = tablesNamedBy(spec);
  const oids = await resolveTables(tx, names);
  const described = new Map<number | undefined, Relation>();
  for (const [index, oid] of oids.entries()) {
    if (oid === undefined)
      throw new Unusable(
        "NoSuchTable",
        `Store ${spec.store} has no table ${names[index]}.${spec.schemas ? "" : " Write it as SQL does: schema.table, with mixed case in double quotes."}`,
      );
    if (!described.has(oid)) described.set(oid, await describeRelation(tx, oid));
  }
  // A map lists no table for this: where Postgres would set a key to NULL, it may.
  if (spec.isFromMap && actionsOf(spec)[0].write === "delete") {
    const keys = await foreignKeysTo(tx, described.get(oids[0]) as Relation);
    for (const { referringRoot: oid } of keys.filter(({ onDelete }) => onDelete === "change")) {
      if (!described.has(oid)) described.set(oid, await describeRelation(tx, oid));
      oids.push(oid);
    }
  }
  for (const table of described.values()) await requireOrdinary(tx, table);
  const [table, ...rest] = oids.map((oid) => described.get(oid)) as [Relation, ...Relation[]];
  const cascade = [...new Set(rest.slice(0, dependentTables(spec).length))];
  return { table, cascade, setNull: [...new Set(rest)].filter((each) => each !== table && !cascade.includes(each)) };
}

function requireRelated(unrelated: Relation | undefined, table: Relation, setNull: readonly Relation[]): void {
  if (!unrelated) return;
  const what = unrelated === table ? "the table itself" : unrelated.sql;
  const [field, key] = setNull.includes(unrelated)
    ? ["setNull", "SET NULL or SET DEFAULT key"]
    : ["cascade", "foreign key"];
  throw new Unusable(
    "UnrelatedCascade",
    `${field} names ${what}, which has no ${key} to the table or to another in cascade.`,
  );
}

function missingIndex(spec: TableSpec, forClock: string[] | undefined, forLookups: string[]): Unusable | undefined {
  if (!forClock && forLookups.length === 0) return undefined;
  const statements = [...new Set([...(forClock ?? []), ...forLookups])];
  const fixes = [
    forClock && `Set scanEvery to have it read once a period${forClock.length > 0 ? ", or index its clock" : ""}.`,
    forClock?.length && spec.clock?.expression && "Postgres indexes only an expression that is immutable.",
    statements.length > 0 && `Run these, one at a time: ${statements.join(" ")}`,
  ];
  return new Unusable(
    "MissingIndex",
    `Deleting would scan a large table, so nothing is deleted. ${fixes.filter(Boolean).join(" ")}`,
  );
}
