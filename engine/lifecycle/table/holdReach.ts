import { SUBJECT_KINDS } from "../../rules/hold.ts";
import { currentVersion, type Policy, type Rules } from "../../rules/rules.ts";
import type { TableSpec } from "../../rules/tablePolicy.ts";
import type { Sql } from "../../store/database.ts";
import { areKin, describeRelation, type Relation, resolveTables } from "../../store/table/catalog.ts";
import { dependentPaths, type Layout, type Owner, type SubjectColumn, tablesIn } from "../../store/table/layout.ts";
import { findColumn, subjectsOf } from "./columns.ts";
import { ReferenceGraph } from "./references.ts";
import { asUnfit, Unfit } from "./unfit.ts";

interface Neighbour {
  policy: Policy;
  spec: TableSpec;
  /** Undefined if its table was renamed or dropped. */
  oid: number | undefined;
}

type Tree = Pick<Layout, "table" | "subjects" | "dependents">;

function distinct(subjects: SubjectColumn[]): SubjectColumn[] {
  return [...new Map(subjects.map((subject) => [`${subject.kind} ${subject.column.name}`, subject])).values()];
}

function ownersIn({ table, subjects, dependents }: Tree): Owner[] {
  return subjects.length > 0 ? dependentPaths(dependents).map((path) => ({ table, subjects, path })) : [];
}

/** How holds reach one policy's rows through the namespace's other policies. A row held under one is held under all. */
export class HoldReach {
  /** Set if a hold may rely on something of another policy's that is no longer there. */
  lost: Unfit | undefined;
  readonly #sql: Sql;
  readonly #rules: Rules;
  readonly #neighbours: readonly Neighbour[];

  private constructor(sql: Sql, rules: Rules, neighbours: readonly Neighbour[]) {
    this.#sql = sql;
    this.#rules = rules;
    this.#neighbours = neighbours;
  }

  /** Retired policies count too, so that deleting or renaming one frees nothing. */
  static async around(sql: Sql, rules: Rules, policyName: string): Promise<HoldReach> {
    const others = [...rules.policies.values()].flatMap((policy) => {
      const spec = currentVersion(policy)?.spec.table;
      return spec && policy.name !== policyName ? { policy, spec } : [];
    });
    const oids = await resolveTables(
      sql,
      others.map(({ spec }) => spec.name),
    );
    return new HoldReach(
      sql,
      rules,
      others.map((other, index) => ({ ...other, oid: oids[index] })),
    );
  }

  /** `own`, and then the subject columns of the other policies on the table. */
  subjectsOf(table: Relation, own: readonly SubjectColumn[]): SubjectColumn[] {
    const found = [...own];
    for (const { policy, spec, oid } of this.#neighbours) {
      // A table that has lost its name may be this one.
      const mayBeThis = oid === undefined && !policy.retired;
      if (!mayBeThis && !areKin(table, oid)) continue;
      for (const kind of SUBJECT_KINDS) {
        for (const name of spec.subjects[kind]) {
          const column = findColumn(table, name);
          if (column) found.push({ kind, column });
          else if (!mayBeThis && this.#rules.holds.holds.some(({ scope }) => scope[kind].length > 0))
            this.#lose(policy, `It names ${name}, which is not a column of ${table.sql}.`);
        }
      }
    }
    return distinct(found);
  }

  /** A dependent is also held through any column that has the name of one of its parent's subject columns. */
  subjectsOfDependent(child: Relation, ofParent: readonly SubjectColumn[]): SubjectColumn[] {
    const namesakes = ofParent.flatMap(({ kind, column: { name } }) => {
      // The parent's record column is often just `id`, which in the child names something else.
      const column = kind === "records" ? undefined : findColumn(child, name);
      return column ? { kind, column } : [];
    });
    return this.subjectsOf(child, namesakes);
  }

  /** Every cascade, of this policy or another, that leads to one of the tree's tables. None matters without a hold. */
  async ownersOf(tree: Tree): Promise<Owner[]> {
    if (this.#rules.holds.holds.length === 0) return [];
    const owners = ownersIn(tree);
    for (const neighbour of this.#neighbours.filter(({ spec }) => spec.cascade.length > 0)) {
      const theirs = await this.#treeOf(neighbour, tablesIn(tree)).catch(asUnfit);
      if (theirs instanceof Unfit) this.#lose(neighbour.policy, theirs.message);
      else if (theirs) owners.push(...ownersIn(theirs));
    }
    return owners;
  }

  /** Undefined if the neighbour's cascade cannot lead to any of `ours`. */
  async #treeOf({ spec, oid }: Neighbour, ours: readonly Relation[]): Promise<Tree | undefined> {
    const listed = await resolveTables(this.#sql, spec.cascade);
    const listsOurs = ours.some((table) => listed.some((each) => areKin(table, each)));
    const gone = oid === undefined ? spec.name : spec.cascade[listed.indexOf(undefined)];
    if (listsOurs && gone !== undefined) throw new Unfit("NoSuchTable", `It names ${gone}, which is not a table.`);
    if (oid === undefined || (!listsOurs && gone === undefined)) return undefined;

    const table = await describeRelation(this.#sql, oid);
    // The table that has lost its name may be one of ours.
    const cascade = listsOurs ? [] : [...ours];
    for (const each of listed) if (each !== undefined) cascade.push(await describeRelation(this.#sql, each));
    const closed = [table, ...cascade].find((each) => !each.canUseSchema || !each.canSelect || each.hidesRows);
    if (closed) throw new Unfit("MissingGrant", `Lapse may not read every row of ${closed.sql}.`);
    const dependents = await new ReferenceGraph(this.#sql, table, cascade, undefined).dependentsOf(table, []);
    return { table, subjects: this.subjectsOf(table, subjectsOf(table, spec)), dependents };
  }

  /** A retired policy cannot be mended, so it stops no other. */
  #lose({ name, retired }: Policy, cause: string): void {
    if (retired) return;
    this.lost ??= new Unfit(
      "HoldReliesOnPolicy",
      `A hold may reach these rows through policy ${name}, so nothing is deleted until that is mended. ${cause}`,
    );
  }
}
