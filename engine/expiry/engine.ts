// The interfaces between the engine and its sources. They refer to each other, so they are in one file.

import type { Sql } from "../db/database.ts";
import type { Installation } from "../db/installation.ts";
import type { Fenced, Snapshot, Store } from "../db/store.ts";
import type { Erasure } from "../rules/erasure.ts";
import type { Facts, OrphanFacts } from "../rules/facts.ts";
import type { GuardedCounts, Impact } from "../rules/guard.ts";
import type { Scope } from "../rules/hold.ts";
import type { Minimum } from "../rules/minimum.ts";
import type { PolicySpec, SourceName } from "../rules/policy.ts";
import type { DerivedPolicy, Policy, Rules } from "../rules/rules.ts";
import type { TableSpec } from "../rules/tablePolicy.ts";
import type { Doomed, Judged } from "./judge.ts";
import type { PurgeFailure, PurgeItem } from "./purgeTarget.ts";
import type {
  ActionInWords,
  Admission,
  ArchiveTrouble,
  ExportedRecord,
  Identities,
  Left,
  MapAdmission,
  MapNode,
  Measure,
  Objection,
  PersonRows,
  Proposal,
  Protection,
  Purpose,
  Reappearance,
  Search,
  Uncovered,
  Vacuum,
} from "./reporting.ts";
import type { Cleanup, Condemned, Tombstone } from "./tombstones.sql.ts";
import type { Candidates, Destruction, FoundWork, RuleChange, Scan } from "./work.ts";

/** An installation with its sources plugged in. */
export interface Engine extends Installation {
  sources: Record<SourceName, Source>;
  /** False while this process may know of a rule that the store does not have. It can only ever stop a destruction. */
  mayDestroy?(): boolean;
}

/** One kind of record. A source finds, locks and deletes its records, and decides nothing. */
export interface Source<R extends Facts = Facts> extends ReportingSource<R> {
  /** Where its records can be. The first is where they live, and any others have copies of them. */
  places: readonly [Place<R>, ...Place[]];
  /** Its own kinds of tombstone, by their stored names. */
  cleanups?: Record<string, CleanupHandler>;
  /** Prepares each attempt at a purge that has to be checked again before it is sent. */
  beginPurge?(batch: Batch, tombstone: Tombstone): Promise<CheckedPurge>;
  /** A step of work that a call left unfinished, and of trimming its own bounded tables. True if there is more. */
  catchUp?(engine: Engine, store: Store): Promise<boolean>;
  trim?(engine: Engine, store: Store): Promise<boolean>;
  /** For the sweep: each destroys what has outlived its record, and says how many. The names are those of its findings. */
  orphans?: Record<string, (engine: Engine, store: Store, hasTime: () => boolean) => Promise<number>>;
  /** Only for a source whose records are in the application's own tables. */
  guest?: GuestSource;
}

/** Somewhere that records can be. The one batch runs every place. A place may keep what the verdict dooms, and never the reverse. */
export interface Place<R extends Facts | OrphanFacts = Facts | OrphanFacts> {
  /** Receipts for a copy name its place as their target. */
  name: string;
  /** Its records are destroyed by a purge, after the batch. */
  destroysByPurge?: boolean;

  // Which records are due.
  /** SQL that is true if `detect`, or its source's `catchUp`, could find anything. An idle worker asks only this. */
  hasWork: string;
  /** Every few seconds: looks for work that nothing announces. */
  wake?(store: Store): Promise<void>;
  detect(store: Store): Promise<FoundWork[]>;
  lockCandidates(batch: Batch, scan: Scan): Promise<Candidates<R>>;
  /** Runs in the transaction that changed the rules, which every batch waits for. So it only notes what to look at again. */
  reconsider(tx: Sql, namespace: string, change: RuleChange): Promise<unknown>;

  // What becomes of them.
  /** Tells readers of the records that have just reached `hideAt`, and returns the purges that are then owed. */
  hide?(batch: Batch, judged: readonly Judged<R>[]): Promise<Cleanup[]>;
  /** Reschedules the records that stay, so that later batches skip them. */
  spare?(batch: Batch, judged: readonly Judged<R>[]): Promise<void>;
  /** Only `condemn` calls this. */
  destroy(batch: Batch, doomed: Doomed<R>): Promise<Destruction<R>>;
  /** What receipts and purge targets know the record by. */
  identify(record: R): PurgeItem;

  // Work that no batch may wait for, such as on a network.
  /** SQL that is true if `tend` could find anything. */
  hasUpkeep?: string;
  /** One step of it. True if there may be more. */
  tend?(engine: Engine, store: Store, tending: Tending): Promise<boolean>;

  // Only for an archive.
  troubles?(store: Store): Promise<ArchiveTrouble[]>;
  /** For `explain`: the policy's records that have this id, each with where it is. */
  find?(engine: Engine, snapshot: Snapshot, policy: Policy, id: string): Promise<(Facts & { note?: string })[]>;
  /** For an access request: the rows that are these accounts' own. */
  rowsOf?(engine: Engine, snapshot: Snapshot, accounts: readonly string[]): AsyncIterable<PersonRows>;
  /** Before an erasure is complete, and for its certificate: the rows that it leaves here. */
  search?(engine: Engine, snapshot: Snapshot, erasure: Erasure): Promise<Search>;

  // What it has of some subjects.
  /** Pages of the namespace's records, unlocked and each once, among them all that `scope` covers. */
  list(engine: Engine, snapshot: Snapshot, scope: Scope, forExport: boolean): AsyncIterable<Listed<R>>;
  exportRecords(engine: Engine, snapshot: Snapshot, records: R[]): Promise<ExportedRecord[]>;
  /** For a place whose records outlive their policy: the policies that have any here. */
  policiesKept?(sql: Sql): Promise<number[]>;
  /** What the namespace's open erasures have left here. With `hastening`, it also schedules those records for now. */
  surveyErasures(snapshot: Snapshot, hastening: boolean): Promise<Left[]>;
}

export interface Tending {
  /** The process is about to end, so nothing is put off for later. */
  isLast: boolean;
  signal: AbortSignal;
}

export interface Listed<R> {
  policy: Policy;
  records: (R & Facts)[];
}

/** One policy's records, behind the fence. */
export interface Batch extends Fenced {
  engine: Engine;
  policy: Policy;
}

/** What the operator, `plan`, `status`, `explain` and exports need of one kind of record. None of it destroys. */
export interface ReportingSource<R extends Facts = Facts> {
  /** Of the stores that take the source for a namespace, those in which a spec has to be in force. */
  chooseStores(open: Store[], spec: PolicySpec): Store[];
  admit(engine: Engine, proposal: Proposal): Promise<Admission>;
  impact(proposal: Proposal): Promise<Impact>;
  /** Every policy of this source in the store. `near` is how many milliseconds ahead the forecast must be exact. */
  measure(store: Store, snapshots: readonly Snapshot[], near: number): Promise<Measure[]>;
  /** With a note of anything else that `explain` should say. */
  find(engine: Engine, snapshot: Snapshot, policy: Policy, id: string): Promise<(R & { note?: string })[]>;
  countRetained(snapshot: Snapshot, minimum: Minimum): Promise<number>;
  /** What erasing these accounts would take from one policy, and how many records that has. */
  erasureImpact(snapshot: Snapshot, policy: Policy, accounts: readonly string[]): Promise<GuardedCounts>;
}

/** The extra duties of a source whose records are in the application's tables, which change without Lapse knowing. */
export interface GuestSource {
  /** Notes the tables that these policies' names now stand for, which can change with no edit to them. */
  claim(tx: Sql, rules: Rules, policies: readonly Policy[]): Promise<void>;
  /** The policies that the namespace's archive tables should have, as the catalog now is. */
  deriveArchives(sql: Sql, rules: Rules): Promise<DerivedPolicy[]>;
  /** The schemas that a template's pattern matches, each with a stamp that changes when its table comes or goes. */
  schemasOf(sql: Sql, spec: TableSpec): Promise<Map<string, string>>;
  /** What the template of a proposal would do in each of its `schemas`, or why it does not fit there. */
  assessSchemas(proposal: Proposal): Promise<Map<string, Impact | Objection>>;
  /** Why a minimum does not fit the store, if it does not. */
  admitMinimum(tx: Sql, namespace: string, minimum: Minimum): Promise<Objection | undefined>;
  claimMinimum(tx: Sql, namespace: string, minimum: Minimum): Promise<void>;
  /** Brings the copying of held rows up to date, and lists where the application itself can change them. */
  protect(store: Store, namespace: string): Promise<Protection[]>;
  /** Looks up the people whom these subjects name. */
  identify(snapshot: Snapshot, subjects: readonly string[], purpose: Purpose): Promise<Identities>;
  /** The further accounts by which an erasure of these finds all their rows, also once some have gone. */
  pinRows(tx: Sql, snapshot: Snapshot, accounts: readonly string[]): Promise<string[]>;
  /** Checks the map of `proposed` against the catalog, and against the one in force. */
  admitMap(snapshot: Snapshot, proposed: Rules): Promise<MapAdmission>;
  /** The tables that look personal, and that neither the map nor a policy's accounts cover. */
  findUncovered(snapshot: Snapshot): Promise<Uncovered[]>;
  /** The map as a tree under each kind of person, and under each table that has an identifier of its own. */
  drawMap(snapshot: Snapshot): Promise<MapNode[]>;
  /** Pages of the rows that are these accounts' own, as they are now. */
  rowsOf(snapshot: Snapshot, accounts: readonly string[]): AsyncIterable<PersonRows>;
  /** Looks afresh for an erasure's rows, relying on no list of Lapse's own. */
  search(snapshot: Snapshot, erasure: Erasure): Promise<Search>;
  /** The rows that these complete erasures took, and that are in their tables again. */
  findErased(engine: Engine, snapshot: Snapshot, erasures: readonly Erasure[]): Promise<Reappearance[]>;
  /** A row does not say when it was made, so this notes those that an erasure is about to reach. */
  listForErasure(tx: Sql, snapshot: Snapshot, policy: Policy, erasure: Pick<Erasure, "id" | "accounts">): Promise<void>;
  readVacuums(sql: Sql): Promise<Vacuum[]>;
  /** What a table's spec does to a row, in words. */
  describe(spec: TableSpec): ActionInWords;
}

export interface CleanupHandler {
  run(engine: Engine, ids: Condemned<string>, signal?: AbortSignal): Promise<PurgeFailure | undefined>;
  /** It is what makes a record unreadable, so the batch's own worker runs it at once, and lag is measured to it. */
  isFinal?: boolean;
  /** It may not be owed until `maxReplicaLag` after its records went, since a failover could need what it removes. */
  waitsForReplicas?: boolean;
  /** The longest wait between attempts, if it must not grow to an hour. */
  longestDelay?: number;
}

export interface CheckedPurge {
  items: PurgeItem[];
  /** Runs outside the transaction, and says which items to send. One that is neither sent nor failed is no longer owed. */
  screen(): Promise<{ send: PurgeItem[]; failure?: PurgeFailure | undefined }>;
  /** Records what the target has removed, and returns the lags of the records that are then gone. */
  finish?(batch: Batch, ids: ReadonlySet<string>): Promise<number[]>;
}
