import type { Sql } from "../../../db/database.ts";
import { SUBJECT_KINDS } from "../../../rules/hold.ts";
import { isFromMap } from "../../../rules/mapPolicies.ts";
import { PIN } from "../../../rules/people.ts";
import { isSamePolicy, type Policy, type PolicyName, policiesOf, type Rules } from "../../../rules/rules.ts";
import { copyPeriod, dependentTables, type TableSpec, tablesNamedBy } from "../../../rules/tablePolicy.ts";
import { remember } from "../catalog/reading.ts";
import { areKin, describeRelation, primaryKeyOf, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { asUnusable, findColumn, Unusable } from "../catalog/requirements.ts";
import { holdSubjects, isOwnedDirectly } from "../map/holding.ts";
import { type MapPlan, mappedAs, readMap } from "../map/read.ts";
import { type Named, type OtherName, otherNames } from "../people/otherNames.ts";
import { edgeOf, keysAlong, readEdges, waysUp } from "./ancestors.ts";
import { type Inheritance, inArchive } from "./inheritance.ts";
import { isTree, type Owner, type SubjectColumn, specOf, type TablePlan, tablesIn } from "./plan.ts";
import { ReferenceGraph } from "./references.ts";
import type { Inspecting } from "./selection.ts";
import { asHoldsCompare, distinctSubjects, subjectOf } from "./subjects.ts";

/** A table that one of the namespace's policies names, or has claimed. */
interface Neighbour {
  policy: Policy;
  subjects: TableSpec["subjects"];
  /** Undefined if its name finds nothing. */
  oid: number | undefined;
  cascade: number[];
  children: TableSpec["children"];
  /** Its subject columns that are in other tables, by kind and name as written. */
  linked: ReadonlyMap<string, SubjectColumn>;
  /** A name in its spec that finds nothing. */
  gone: string | undefined;
  /** Whether editing the policy can mend it. If not, it never blocks other policies. */
  canMend: boolean;
  /** The policy's name for the table now finds another, or none. */
  isClaim: boolean;
}

interface Found {
  neighbours: readonly Neighbour[];
  otherNames: readonly OtherName[];
  /** By a table's oid: what the holds' pins call it. */
  pinnedTables: ReadonlyMap<number, string[]>;
  map: MapPlan | undefined;
  withIdentifiers: boolean;
  inheritance: Inheritance;
}

type Tree = Owner & Pick<TablePlan, "cascade">;

/** How holds reach one policy's rows through the namespace's other policies. A row held under one is held under all. */
export class HoldReach {
  /** Set if a hold may rely on something of another policy's that is no longer there. */
  lost: Unusable | undefined;
  readonly #sql: Sql;
  readonly #rules: Rules;
  readonly #neighbours: readonly Neighbour[];
  readonly #otherNames: readonly OtherName[];
  readonly #pinnedTables: Found["pinnedTables"];
  readonly #withIdentifiers: boolean;
  readonly map: MapPlan | undefined;
  readonly inheritance: Inheritance;

  private constructor(sql: Sql, rules: Rules, found: Found) {
    this.#sql = sql;
    this.#rules = rules;
    this.#neighbours = found.neighbours;
    this.#otherNames = found.otherNames;
    this.#pinnedTables = found.pinnedTables;
    this.#withIdentifiers = found.withIdentifiers;
    this.map = found.map;
    this.inheritance = found.inheritance;
    const cause = rules.holds.holds.length > 0 ? found.inheritance.lost?.message : undefined;
    if (cause)
      this.lost = new Unusable(
        "HoldReliesOnColumn",
        `A hold may reach these rows as it does their source's, so nothing is deleted until the archive is mended. ${cause}`,
      );
  }

  /** Deleted policies and renamed tables count too, so that neither deleting nor renaming frees anything. */
  static async around(
    inspecting: Inspecting,
    rules: Rules,
    policy: PolicyName,
    own: Named & Pick<TableSpec, "undoFor" | "archive">,
    inheritance: Inheritance,
  ): Promise<HoldReach> {
    const { tx: sql } = inspecting;
    const all = await remember(sql, rules.policies, () => readNeighbours(inspecting, rules));
    // The policy's own spec is being replaced, so only its claims to other tables count.
    const neighbours = all.flatMap((each) =>
      isSamePolicy(each.policy, policy) ? (each.isClaim ? { ...each, canMend: false } : []) : each,
    );
    const named = neighbours.flatMap(({ oid, subjects }) => (oid === undefined ? [] : { oid, subjects }));
    const isAnyoneHeld = rules.holds.holds.some(({ scope }) => scope.accounts.length > 0);
    return new HoldReach(sql, rules, {
      neighbours,
      inheritance,
      otherNames: isAnyoneHeld ? await otherNames(inspecting, [own, ...named]) : [],
      pinnedTables: await pinnedTables(sql, rules),
      map: rules.map && (await remember(sql, rules.map, () => readMap(sql, rules))),
      // A copy has to serve a rule that comes when the person's own row has gone.
      withIdentifiers: isAnyoneHeld || copyPeriod(own) !== undefined,
    });
  }

  /** `own`, and then the subject columns of the other policies on the table, and those of the map. An archive also has its source's. */
  subjectsOf(table: Relation, own: readonly SubjectColumn[]): SubjectColumn[] {
    const found = [...own];
    for (const neighbour of this.#neighbours) {
      // A table that has lost its name may be this one.
      const mayBeThis = neighbour.oid === undefined && neighbour.canMend;
      if (!mayBeThis && !areKin(table, neighbour.oid)) continue;
      for (const kind of SUBJECT_KINDS) {
        for (const name of neighbour.subjects[kind]) {
          const column = findColumn(table, name);
          const subject = column ? { kind, column } : neighbour.linked.get(`${kind} ${name}`);
          if (subject) found.push(subject);
          else if (!mayBeThis && this.#rules.holds.holds.some(({ scope }) => scope[kind].length > 0))
            this.#lose(neighbour, `It names ${name}, which is not a column of ${table.sql}.`);
        }
      }
    }
    // A table in which others look up their account is held by that column itself.
    const lookedUp = this.#neighbours.flatMap(({ linked }) => [...linked.values()]);
    for (const { kind, column, via } of lookedUp) if (areKin(table, via?.table.oid)) found.push({ kind, column });
    for (const { oid, subject } of this.#otherNames) if (areKin(table, oid)) found.push(subject);
    const pinned = [undefined, ...found.flatMap(({ via }) => via ?? [])].flatMap((via) =>
      this.#pinsOn(via?.table ?? table, via),
    );
    const mapped = this.#inMap(table);
    // Where the map says whose a row is, customer 3 is not employee 3.
    const plain = mapped.length > 0 ? found.map((subject) => ({ ...subject, takesLess: true })) : found;
    const { source, subjects = [] } = this.inheritance.of(table) ?? {};
    const ofSource = source ? this.subjectsOf(source, []).flatMap((subject) => inArchive(table, subject)) : [];
    const inherited = [
      ...subjects.map((subject) => asHoldsCompare({ ...subject, takesLess: mapped.length > 0 })),
      ...ofSource,
    ];
    return distinctSubjects([...inherited, ...plain.map(asHoldsCompare), ...pinned, ...mapped.map(asHoldsCompare)]);
  }

  #inMap(table: Relation): SubjectColumn[] {
    const mapped = mappedAs(this.map, table);
    if (mapped === undefined || mapped === "impersonal") return [];
    if (!(mapped instanceof Unusable)) return holdSubjects(mapped, this.#withIdentifiers);
    if (this.#rules.holds.holds.some(({ scope }) => scope.accounts.length > 0))
      this.lost ??= new Unusable(
        "HoldReliesOnMap",
        `A hold may reach these rows through the DataMap, so nothing is deleted until that is mended. ${mapped.message}`,
      );
    return [];
  }

  /** The table's key, if a hold has pinned someone there. */
  #pinsOn(table: Relation, via: SubjectColumn["via"]): SubjectColumn[] {
    const [column, ...more] = primaryKeyOf(table);
    const pinsOf = [table.oid, ...table.ancestors].flatMap((oid) => this.#pinnedTables.get(oid) ?? []);
    return column && more.length === 0 && pinsOf.length > 0 ? [{ kind: "accounts", column, via, pinsOf }] : [];
  }

  /** Whether a policy or the map gives this table a subject, in a column of its own or, with `anywhere`, of another table. */
  hasSubjects(oid: number, anywhere: boolean): boolean {
    const source = this.inheritance.archives.find((archive) => archive.oid === oid)?.source;
    if (source && this.hasSubjects(source.oid, anywhere)) return true;
    if (this.map?.tables.some((mapped) => areKin(mapped.table, oid) && (anywhere || isOwnedDirectly(mapped))))
      return true;
    return this.#neighbours.some(({ oid: named, subjects, linked }) => {
      const own = SUBJECT_KINDS.flatMap((kind) =>
        subjects[kind].filter((name) => anywhere || !linked.get(`${kind} ${name}`)?.via),
      );
      return (named === oid && own.length > 0) || linked.values().some(({ via }) => via?.table.oid === oid);
    });
  }

  /** Whether a policy on `parent` has this table in its cascade. */
  cascadesTo(parent: Relation, table: Relation): boolean {
    return this.#neighbours.some(
      ({ oid, cascade }) => areKin(parent, oid) && cascade.some((each) => areKin(table, each)),
    );
  }

  /** For those of a tree's tables that have no subject: the tables above them that have. None matters without a hold. */
  async ancestorsOf(inspecting: Inspecting, tree: Tree): Promise<Owner[]> {
    const bare = [tree, ...tree.cascade].flatMap(({ table, subjects }) =>
      subjects.length === 0 && mappedAs(this.map, table) !== "impersonal" ? table : [],
    );
    if (this.#rules.holds.holds.length === 0 || bare.length === 0) return [];
    const ours = tablesIn(tree);
    const isOurs = (oid: number): boolean => ours.some((table) => areKin(table, oid));
    const isGoal = (oid: number): boolean => !isOurs(oid) && this.hasSubjects(oid, true);
    const { keys } = this.inheritance;
    const ways = waysUp(
      [...(await readEdges(this.#sql)), ...keys.map(edgeOf)],
      bare,
      isGoal,
      (oid) => !isOurs(oid) && !isGoal(oid),
    );
    const owners: Owner[] = [];
    for (const [oid, edges] of ways) {
      const preserving = await keysAlong(inspecting, edges, ours, keys).catch(asUnusable);
      const table = await describeRelation(this.#sql, oid);
      if (preserving instanceof Unusable) this.lost ??= preserving;
      else owners.push({ table, subjects: this.subjectsOf(table, []), preserving });
    }
    return owners.filter(({ subjects, preserving }) => subjects.length > 0 && preserving.length > 0);
  }

  /** A dependent is also held through any column that has the name of one of its parent's subject columns. */
  subjectsOfDependent(child: Relation, parent: Relation, ofParent: readonly SubjectColumn[]): SubjectColumn[] {
    const namesakes = ofParent.flatMap(({ kind, pinsOf, identifier, column: { name } }) => {
      // The parent's record column is often just `id`, which in another table names something else.
      const column = kind === "records" && !areKin(parent, child.oid) ? undefined : findColumn(child, name);
      return column && !pinsOf && !identifier ? { kind, column } : [];
    });
    return this.subjectsOf(child, namesakes);
  }

  /** The cascades, of any policy, that offer a second path to one of the tree's rows. None without a hold. */
  async ownersOf(tree: Tree): Promise<Owner[]> {
    if (this.#rules.holds.holds.length === 0) return [];
    const owners: Owner[] = isTree(tree.table, tree.preserving) ? [] : [tree];
    for (const neighbour of this.#neighbours) {
      const theirs = await this.#treeOf(neighbour, tablesIn(tree)).catch(asUnusable);
      if (theirs instanceof Unusable) this.#lose(neighbour, theirs.message);
      else if (theirs) owners.push(theirs);
    }
    return owners.filter(({ subjects, preserving }) => subjects.length > 0 && preserving.length > 0);
  }

  /** Undefined if the neighbour's cascade cannot lead to any of `ours`. */
  async #treeOf(neighbour: Neighbour, ours: readonly Relation[]): Promise<Owner | undefined> {
    const { oid, cascade: listed, children, gone } = neighbour;
    const listsOurs = ours.some((table) => listed.some((each) => areKin(table, each)));
    if (listsOurs && gone !== undefined) throw new Unusable("NoSuchTable", `It names ${gone}, which is not a table.`);
    if (oid === undefined || (!listsOurs && gone === undefined)) return undefined;

    const table = await describeRelation(this.#sql, oid);
    // The table that has lost its name may be one of ours.
    const cascade = listsOurs ? [] : [...ours];
    for (const each of listed) cascade.push(await describeRelation(this.#sql, each));
    const closed = [table, ...cascade].find((each) => !each.canUseSchema || !each.canSelect || each.hidesRows);
    if (closed) throw new Unusable("MissingGrant", `Lapse may not read every row of ${closed.sql}.`);
    const graph = await ReferenceGraph.read(this.#sql, table, {
      cascade,
      children,
      inherited: this.inheritance.constraints,
    });
    return { table, subjects: this.subjectsOf(table, []), preserving: graph.preservingKeys() };
  }

  #lose({ policy, canMend }: Neighbour, cause: string): void {
    if (!canMend) return;
    this.lost ??= new Unusable(
      "HoldReliesOnPolicy",
      `A hold may reach these rows through policy ${policy.name}, so nothing is deleted until that is mended. ${cause}`,
    );
  }
}

async function readNeighbours(inspecting: Inspecting, rules: Rules): Promise<Neighbour[]> {
  const neighbours: Neighbour[] = [];
  const policies = policiesOf(rules, "table").filter((policy) => !isFromMap(policy));
  const written = policies.flatMap((policy) => specOf(policy) ?? []).flatMap(tablesNamedBy);
  const oids = new Map((await resolveTables(inspecting.tx, written)).map((oid, index) => [written[index], oid]));
  const claims = Map.groupBy(inspecting.claims, ({ policyId }) => policyId);
  for (const policy of policies) {
    // Of a policy that a newer release wrote, only its claims are known.
    const spec = specOf(policy);
    const names = spec ? [spec.name, ...dependentTables(spec)] : [];
    const [oid, ...listed] = names.map((name) => oids.get(name));
    const gone = names[[oid, ...listed].indexOf(undefined)];
    const claimed = claims.get(policy.id) ?? [];
    const changed = spec?.setNull.map((name) => oids.get(name)) ?? [];
    const dependents = claimed.flatMap(({ subjects, relation }) =>
      subjects || changed.includes(relation) ? [] : relation,
    );
    const cascade = [...new Set([...listed.filter((each) => each !== undefined), ...dependents])];
    const add = async (table: Pick<Neighbour, "subjects" | "oid" | "gone" | "canMend" | "isClaim">): Promise<void> => {
      const linked = await linkedSubjects(inspecting, table);
      neighbours.push({ ...table, policy, cascade, children: spec?.children ?? [], linked });
    };
    const isEditable = !policy.deleted && !spec?.archived;
    if (spec) await add({ subjects: spec.subjects, oid, gone, canMend: isEditable, isClaim: false });
    for (const { relation, subjects } of claimed) {
      const canMend = isEditable && oid === undefined;
      if (subjects && relation !== oid) await add({ subjects, oid: relation, gone: undefined, canMend, isClaim: true });
    }
  }
  return neighbours;
}

async function linkedSubjects(
  inspecting: Inspecting,
  { oid, subjects }: Pick<Neighbour, "oid" | "subjects">,
): Promise<Neighbour["linked"]> {
  const linked = new Map<string, SubjectColumn>();
  for (const kind of SUBJECT_KINDS) {
    for (const name of subjects[kind]) {
      if (oid === undefined || !name.includes(".")) continue;
      const table = await describeRelation(inspecting.tx, oid);
      const subject = await subjectOf(inspecting, table, kind, name).catch(asUnusable);
      if (!(subject instanceof Unusable)) linked.set(`${kind} ${name}`, subject);
    }
  }
  return linked;
}

/** A pin names its table twice, by oid and by name, since a rename changes one and a restore from a dump the other. */
async function pinnedTables(sql: Sql, { holds }: Rules): Promise<Map<number, string[]>> {
  const pins = holds.holds.flatMap(({ scope }) => scope.pins?.filter((pin) => pin[0] === PIN) ?? []);
  const names = [...new Set(pins.map((pin) => pin.split(PIN)[1] ?? ""))];
  const oids = names.length > 0 ? await resolveTables(sql, names) : [];
  return Map.groupBy(names, (name, index) => oids[index] ?? Number(name));
}
