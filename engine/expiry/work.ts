import type { PolicySpec, SourceName } from "../rules/policy.ts";
import type { Doomed, Judged } from "./judge.ts";
import type { Cleanup } from "./tombstones.sql.ts";

/** As a policy's id: work that belongs to a whole namespace. */
export const NO_POLICY = 0;

/** Something for a worker to do in one place. */
export interface Work {
  source: SourceName;
  place: string;
  policyId: number;
  namespace: string;
  scan: "due" | "review" | "erasure";
  /** How many workers it can keep busy. With more than one, it yields to policies that have little to do. */
  slices: number;
}

export type FoundWork = Omit<Work, "source" | "place">;

/** Where a batch looks: at what is due, at what a change of rules may have freed, at an erasure's list, or for the sweep, everywhere. */
export interface Scan {
  kind: Work["scan"] | "sweep";
  limit: number;
  /** The `next` of the scan's last batch. It has to survive JSON. */
  position: unknown;
  /** The store's `throttleQuery` says that the application's tables are to be left alone for now. */
  isThrottled?: boolean;
}

export interface Candidates<R> {
  /** Locked until the batch ends. */
  records: R[];
  /** Undefined once the scan has nothing more for now. */
  next: unknown;
  /** From a sweep: how many of them had a wrong stored deadline. */
  wrongDeadlines?: number;
  /** The lag that the policy accepts by setting `scanEvery`. It does not count as late. */
  allowance?: number | undefined;
  /** Milliseconds that a batch of any size would have spent, such as on reading the catalog. They do not steer its size. */
  overhead?: number;
  /** There may be more, once a rate limit or another batch lets it through. */
  waiting?: boolean;
  /** Set if the records have been deleted already, pending the verdict. It undoes that, and locks them instead. */
  veto?: (() => Promise<Candidates<R>>) | undefined;
  /** Runs last in the batch. */
  finish?(outcome: Outcome<R>): Promise<void>;
  afterCommit?(): Promise<void>;
}

/** What became of a batch's candidates. */
export interface Outcome<R> extends Pick<Destruction<R>, "gone" | "blocked"> {
  judged: readonly Judged<R>[];
  /** Records and their dependents. */
  destroyed: number;
}

export interface Destruction<R> {
  /** The records that are gone when the batch commits, and get their receipts now. */
  gone: Doomed<R>;
  /** Doomed records that something refused to let go, with the cause. */
  blocked?: ReadonlyMap<R, string> | undefined;
  /** Rows of other tables that went with them. */
  dependents?: number | undefined;
  /** For a record that stands for many, and has one receipt: what that says of them. */
  wholes?: ReadonlyMap<R, { partition: string; records: number }>;
  /** For a record that stands for many, each of which gets a receipt of its own. */
  members?: ReadonlyMap<R, Members> | undefined;
  /** Those of them that live on in an archive, and its name. Their receipts say that they were moved. */
  moved?: { to: string; has(record: R): boolean } | undefined;
  /** The archive that they were in. Nothing is left of them now, so their receipts say that they were destroyed. */
  lastKeptIn?: string | undefined;
  cleanups?: Cleanup[];
}

/** Records as two lists: their ids, and when each became destroyable. */
export interface Members {
  ids: readonly string[];
  destroyAts: readonly number[];
}

export type RuleChange =
  | { kind: "version"; policyId: number; before: PolicySpec | undefined; after: PolicySpec }
  | { kind: "erasure"; effectiveAt: number }
  | { kind: "release" | "minimumReleased" | "confirmation" | "resume" };
