// What the checker knows of the tenant whose rules change.
import type { Call, Evidence, Hold, Span } from "./history.ts";

/** A note has a condition, a contact is cleared, an upload has a file and an undo copy, metrics are partitioned, and profiles protected. */
export type Table = "note" | "contact" | "upload" | "metric" | "profile" | "visit";

export interface LedgerRow {
  table: Table;
  id: string;
  owner: string;
  clock: number;
  isDone: boolean;
  text: string;
  partition?: string;
  accepted: Call;
}

/** One state of a table's policy. The span is from asking for it until it was known to be in force. */
export interface Terms extends Span {
  table: Table;
  age: number;
  state: "running" | "suspended" | "deleted";
}

export interface Minimum {
  table: Table;
  age: number;
  effectiveAt?: number;
  releaseAskedAt?: number;
}

export interface LedgerHistory {
  rows: LedgerRow[];
  terms: Terms[];
  holds: Hold[];
  minimums: Minimum[];
  erasures: (Span & { owner: string })[];
  /** Each from when its policy was suspended until `lapse restore` had succeeded. */
  restores: Span[];
  /** The application's updates and deletes of held rows, with the text that each replaced. */
  overwritten: (Call & { text: string })[];
  undoFor: number;
  lost: Span[];
}

/** As Postgres's triggers saw it. The id of a DROP is a partition's name. */
export interface Change {
  operation: "INSERT" | "UPDATE" | "DELETE" | "DROP";
  id: string;
  text: string | null;
  at: number;
  lost: boolean;
}

export interface LedgerEvidence extends Pick<Evidence, "receipts" | "namespace" | "hashKey"> {
  changes: Change[];
  filePurges: { id: string; at: number }[];
  /** The rows that are neither gone nor cleared at the end. */
  whole: string[];
  /** The texts in the copies of held rows, just before the last release. */
  copiesWhileHeld: string[];
  copiesLeft: number;
  /** For each erasure, in the history's order, the tables that its certificate says it did not reach. */
  notReached: string[][];
}
