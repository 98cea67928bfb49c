import type { TableSpec } from "../../../rules/tablePolicy.ts";
import type { Relation } from "../catalog/relations.sql.ts";
import type { Unusable } from "../catalog/requirements.ts";
import type { TablePlan } from "./plan.ts";
import type { SubjectMatcher } from "./subjects.ts";

/** A table policy made ready for one revision of its namespace's rules. */
export type Prepared = Readonly<{
  spec: TableSpec;
  plan: TablePlan;
  /** For holds in force and those lately released. */
  matcher: SubjectMatcher;
  /** For holds in force alone. */
  heldMatcher: SubjectMatcher;
  /** The same for the table, each in its cascade, and each owner. */
  heldMatchers: Map<Relation, SubjectMatcher>;
  /** Why nothing may be deleted, though the table can be read. */
  obstacle: Unusable | undefined;
  /** Changes with the shape of any of the plan's tables. */
  stamp: string;
  hints: ScanHints;
}>;

/** What this process has learnt while it ran a plan. Forgetting any of it costs only time. */
export interface ScanHints {
  /** When each partition that could not be dropped is next tried. */
  dropRetries: Map<number, number>;
  /** Several partitions could not be dropped together, so each is tried alone. */
  dropsAlone?: boolean;
  /** The table was too busy for a drop, so none is tried until then. */
  busyUntil: number;
  /** For each subject column, the held values met so far, or all if they are few. Batches leave those rows in the database. */
  metHeld: Set<string>[];
  /** The end of the last window that a batch of this process took. The next starts there, and not at the high-water mark. */
  claimedTo: number;
  /** Where its last few windows began. */
  begun: number[];
  /** What is left of windows whose batches stopped short. The high-water mark may have passed them. */
  unfinished: { from: number; to: number }[];
  /** How many windows in a row could not be deleted at once, and how many batches go by before that is tried again. */
  vetoes: number;
  carefulBatches: number;
  /** When the catalog was last read in full. */
  checkedAt: number;
}
