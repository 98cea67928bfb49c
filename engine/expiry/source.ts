import type { Sql } from "../db/database.ts";
import type { Fenced, Store } from "../db/store.ts";
import type { Facts } from "../rules/facts.ts";
import type { PolicySpec } from "../rules/policy.ts";
import type { Policy } from "../rules/rules.ts";
import type { Engine } from "./engine.ts";
import type { Doomed, Judged } from "./judge.ts";
import type { PurgeFailure, PurgeItem } from "./purges.ts";
import type { Cleanup, Condemned } from "./tombstones.sql.ts";

/** What the reaper needs of one kind of record. A source may keep one that the verdict has doomed, and never the reverse. */
export interface ExpiringSource<R = Facts> {
  /** SQL that is true if `detect` or `catchUp` could find anything. An idle worker asks only this. */
  hasWork: string;
  /** Every few seconds: looks for work that nothing announces. */
  wake?(store: Store): Promise<void>;
  detect(store: Store): Promise<Work[]>;
  lockCandidates(batch: Batch, scan: Scan): Promise<Candidates<R>>;
  /** Tells readers of the records that have just reached `hideAt`, and returns the purges that are then owed. */
  hide?(batch: Batch, judged: readonly Judged<R>[]): Promise<Cleanup[]>;
  /** Files records that stay, so that later batches step over them. */
  spare(batch: Batch, judged: readonly Judged<R>[]): Promise<void>;
  /** Only `condemn` calls this. */
  destroy(batch: Batch, doomed: Doomed<R>): Promise<Destruction<R>>;
  /** What receipts and purge targets know the record by. */
  identify(record: R): PurgeItem;
  /** Runs in the transaction that changed the rules, so that records which may now go are looked at again. */
  reconsider(tx: Sql, namespace: string, change: RuleChange): Promise<void>;

  /** Its own kinds of tombstone, by their stored names. */
  cleanups?: Record<string, CleanupHandler>;
  /** For a source whose purge is itself the destruction: asks the verdict again before each attempt. */
  beginPurge?(batch: Batch, target: string, items: readonly PurgeItem[]): Promise<ConditionalPurge>;
  /** A step of work that a call left unfinished, and of trimming its own bounded tables. True if there is more. */
  catchUp?(engine: Engine, store: Store): Promise<boolean>;
  trim?(engine: Engine, store: Store): Promise<boolean>;
  /** For the sweep: each destroys what has outlived its record, and says how many. The names are those of its findings. */
  orphans?: Record<string, (engine: Engine, store: Store, hasTime: () => boolean) => Promise<number>>;
}

/** One policy's records, behind the fence. */
export interface Batch extends Fenced {
  engine: Engine;
  policy: Policy;
}

/** A policy that has something for a worker to do. */
export interface Work {
  policyId: number;
  namespace: string;
  scan: "due" | "review";
  /** How many workers it has enough for. More than one marks a storm, which gives way to quiet policies. */
  slices: number;
}

/** Where a batch looks for candidates: what is due, what a change of rules called for, or for the sweep, everything. */
export interface Scan {
  kind: Work["scan"] | "sweep";
  limit: number;
  /** The `next` of the scan's last batch. It has to survive JSON. */
  position: unknown;
}

export interface Candidates<R> {
  /** Locked until the batch ends. */
  records: R[];
  /** Undefined once the scan has nothing more for now. */
  next: unknown;
  /** From a sweep: how many of them had a wrong stored deadline. */
  wrongDeadlines?: number;
  /** How late the policy has asked to be, at most, by a slower scan. */
  allowance?: number | undefined;
  /** Milliseconds that a batch of any size would have spent, such as on reading the catalog. They do not steer its size. */
  overhead?: number;
  /** There may be more, once a rate limit or another batch lets it through. */
  waiting?: boolean;
  /** Runs last in the batch, with the number of records and dependents destroyed. */
  finish?(destroyed: number): Promise<void>;
  afterCommit?(): Promise<void>;
}

export interface Destruction<R> {
  /** The records that are gone when the batch commits, and get their receipts now. */
  gone: Doomed<R>;
  /** Rows of other tables that went with them. */
  dependents?: number | undefined;
  /** For one record that stands for many: what its receipt says of them. */
  whole?: { partition: string; records: number };
  cleanups?: Cleanup[];
}

export type RuleChange =
  | { kind: "version"; policyId: number; before: PolicySpec | undefined; after: PolicySpec }
  | { kind: "release" | "minimumReleased" | "erasure" | "confirmation" | "resume" };

export interface CleanupHandler {
  run(engine: Engine, ids: Condemned<string>, signal?: AbortSignal): Promise<PurgeFailure | undefined>;
  /** It is what makes a record unreadable, so the batch's own worker runs it at once, and lag is measured to it. */
  isFinal?: boolean;
  /** The longest wait between attempts, if it must not grow to an hour. */
  longestDelay?: number;
}

export interface ConditionalPurge {
  /** Those that the verdict still dooms. */
  items: PurgeItem[];
  /** Outside the transaction: any that must not be sent even so. */
  withhold(): Promise<PurgeFailure | undefined>;
  /** Records what the target has removed, and returns the lags of the records that are then gone. */
  finish(batch: Batch, ids: ReadonlySet<string>): Promise<number[]>;
}

/** After a change of rules, in its transaction. */
export async function reconsider(engine: Engine, tx: Sql, namespace: string, change: RuleChange): Promise<void> {
  for (const source of Object.values(engine.sources)) await source.reconsider(tx, namespace, change);
}
