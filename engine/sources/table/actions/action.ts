import type { Batch } from "../../../expiry/engine.ts";
import type { Doomed } from "../../../expiry/judge.ts";
import type { ActionInWords } from "../../../expiry/reporting.ts";
import type { Destruction } from "../../../expiry/work.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import type { Relation } from "../catalog/relations.sql.ts";
import type { Use } from "../catalog/requirements.ts";
import type { Inheritance } from "../plan/inheritance.ts";
import type { TablePlan } from "../plan/plan.ts";
import type { Prepared } from "../plan/prepared.ts";
import type { ReferenceGraph } from "../plan/references.ts";
import type { Inspecting } from "../plan/selection.ts";
import type { Row } from "../scan/row.ts";

/** One way to destroy a table's rows. */
export interface Action {
  isAskedBy(spec: TableSpec): boolean;
  /** The SQL command that it runs on a row, which is what triggers, rules and publications react to. */
  write: TablePlan["write"];
  /** Returns its fields of the plan. Throws `Unusable` if the table does not allow the action. */
  check(checking: Checking, spec: TableSpec): Promise<ActionPlan>;
  /** What Lapse's role must be allowed on one of the plan's tables. */
  grants(plan: Acting, spec: TableSpec, table: Relation): Use;
  /** For an action that takes many rows as one record: locks the next such records that are due. `limit` is the batch's size. */
  lockWhole?(batch: Batch, prepared: Prepared, cutoff: number, limit: number): Promise<Row[]>;
  /** Destroys the rows. One that Postgres refuses is returned as blocked, and the others still go. */
  apply(batch: Batch, plan: TablePlan, doomed: Doomed<Row>): Promise<Destruction<Row>>;
  describe(spec: TableSpec): Partial<ActionInWords>;
}

/** A policy's actions. `inBulk` takes many rows at once where it can, and `byRow` takes the rest. */
export type Actions = readonly [byRow: Action] | readonly [byRow: Action, inBulk: Action];

export interface Checking extends Inspecting {
  table: Relation;
  graph: ReferenceGraph;
  inheritance: Inheritance;
}

export type ActionPlan = Partial<
  Pick<TablePlan, "clear" | "stamp" | "keys" | "partitions" | "archive"> & { missingIndexes: string[] }
>;

export type Acting = Pick<TablePlan, "write" | "table" | "cascade" | "keys" | "clear" | "stamp">;
