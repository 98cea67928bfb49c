import type { Sql } from "../../engine/db/database.ts";
import type { Snapshot, Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import type { FieldProblem } from "../../engine/rules/problems.ts";
import type { Resource, ResourceName } from "../../engine/rules/resource.ts";
import type { Rules } from "../../engine/rules/rules.ts";
import type { CommonStatus } from "../../engine/rules/status.ts";
import type { Loop } from "../../engine/runtime/loop.ts";
import type { Reading } from "../../engine/runtime/metrics.ts";
import type { Attempts } from "../stores/health.ts";
import type { KindApi, Manifest } from "./api.ts";
import type { Finding } from "./conditions.ts";
import type { Context } from "./context.ts";
import type { Plan, ReadPlanned } from "./plan.ts";
import type { Outcome } from "./workQueue.ts";

/** One reconcile: a resource, and what the stores had of it just before it was read. */
export interface ReconcileRequest<Spec, Status extends CommonStatus, Stored> extends ResourceName {
  key: string;
  /** Monotonic. */
  beganAt: number;
  stores: Store[];
  /** The kind adds the failures of its own writes to these. */
  seen: Attempts<Stored>;
  /** Undefined if it is gone. */
  resource: Resource<Status> | undefined;
  /** Undefined if the resource is gone, or has a `problem`. */
  spec: Spec | undefined;
  problem: string | undefined;
}

/** What a reconcile found. By default it has failed in the stores of `seen.failures`, and runs again at the resync. */
export interface Result<Status> extends Partial<Outcome> {
  status?: Status;
  findings: Finding[];
  /** How soon it runs again if its status cannot be written. Default: `periods.retryStatus`. */
  retryStatusAfter?: number;
}

/** A kind's reconcile step and loops, for one term as leader. */
export interface Controller<Spec = unknown, Status extends CommonStatus = CommonStatus, Stored = unknown> {
  /** What one store has under this name. */
  read(sql: Sql, id: ResourceName): Promise<Stored>;
  /** Brings the stores in line with the resource, or with its absence. */
  reconcile(request: ReconcileRequest<Spec, Status, Stored>): Promise<Result<Status>>;
  /** Whether a resource counts as gone as soon as its deletion begins. */
  endsOnDeletion?: boolean;
  /** Called once the status is set. Both statuses are undefined if the resource is gone. */
  onReconciled?(key: string, before: Status | undefined, after: Status | undefined): void;
  /** Called with each periodic list of the kind. */
  onListed?(listed: readonly Resource[]): Promise<void>;
  /** The resources that a store must take, after the holds and minimums, before their namespace is confirmed. */
  keysToConfirm?(store: Store): Promise<string[]>;
  /** Called when a store has been given all its rules afresh, as after a restore. */
  onConfirmed?(): Promise<void>;
  /** Counts for status. It runs every `periods.survey`, and soon after any rule changes. */
  survey?(): Promise<void>;
  /** Brings status up to date now, for a run that is about to end. */
  refresh?(): Promise<void>;
  /** Further background work. */
  loops?: Loop[];
  /** Anyone who can reach /metrics can read these, so a secret resource goes by its uid and never by its name. */
  gauges(): Reading[];
  /** Resolves when the work that it started by itself has ended. */
  drained?(): Promise<void>;
}

/** All that Lapse knows of a kind. */
export interface KindDefinition<Spec = unknown, Status extends CommonStatus = CommonStatus>
  extends KindApi<Spec, Status> {
  /** For `lapse validate`: the spec in a few words, and its approval digest if it can need one. */
  summarise(manifest: Manifest<Spec>): { summary: string; digest?: string };
  /** Problems that the schema cannot find, and that need no database. */
  lint?(spec: Spec): Promise<FieldProblem[]> | undefined;
  /** For `lapse plan`: what applying it would do. */
  plan(engine: Engine, manifest: Manifest<Spec>, read: ReadPlanned): Promise<Plan>;
  /** How it would change the rules that the other manifests of a plan are counted against. */
  planRules?(engine: Engine, manifest: Manifest<Spec>, snapshot: Snapshot): Promise<Partial<Rules>>;
  start(context: Context): Controller<Spec, Status>;
}
