import type { Sql } from "../db/database.ts";
import type { Snapshot } from "../db/store.ts";
import type { SubjectKind } from "../rules/hold.ts";
import type { Policy } from "../rules/rules.ts";
import type { Bucket } from "./forecast.ts";

/** Names from the database are in backticks. */
export interface ActionInWords {
  /** It follows "A row", as "is deleted" does. */
  fate: string;
  details: string[];
}

export interface Protection {
  table: string;
  /** The kinds of subject through which a hold reaches it. */
  kinds: SubjectKind[];
  /** The table, or those of its partitions, that lack a trigger. */
  bare: string[];
}

/** Records that an erasure reaches, and that are still there for one cause. */
export interface Left {
  erasureId: number;
  policyId: number;
  /** `OBLIGATION`, `WAITING`, or what blocks them. */
  cause: string;
  records: number;
  /** For copies: the minimum that keeps them, and when the last may go. Stored as JSON, "never" is null. */
  minimum?: string | null | undefined;
  until?: number | undefined;
}

/** Adds up the counts that have the same erasure, policy, cause and minimum. */
export function sumLeft(left: readonly Left[]): Left[] {
  const alike = Map.groupBy(
    left,
    ({ erasureId, policyId, cause, minimum }) => `${erasureId} ${policyId} ${cause} ${minimum}`,
  );
  return [...alike.values()].map((group) => ({
    ...(group[0] as Left),
    records: group.reduce((sum, { records }) => sum + records, 0),
    ...(group[0]?.minimum && { until: group.reduce((last, { until = 0 }) => Math.max(last, until), 0) }),
  }));
}

/** A hold or a minimum. Whoever asked for the erasure is not told which. */
export const OBLIGATION = "LegalObligation";
export const WAITING = "Waiting";

/** Why a spec cannot be put in force, or why one in force cannot do its work. */
export interface Objection {
  /** One word, for the condition's reason. */
  reason: string;
  /** The cause and the way out. */
  message: string;
}

/** A spec that is not in force yet, beside what is. */
export interface Proposal extends Snapshot {
  /** With no versions if the store has never had it. */
  current: Policy;
  proposed: Policy;
  /** The transaction that is about to write it, behind the fence. */
  tx?: Sql;
  /** For a template: the schemas in question. Default: all that it matches. */
  schemas?: readonly string[] | undefined;
}

/** Whether a spec can be put in force, and what its author should know if so. */
export interface Admission {
  objection?: Objection | undefined;
  warnings?: string[];
  /** For a new version of a template: the schemas that it fits. */
  schemas?: string[] | undefined;
}

export interface Measure {
  policyId: number;
  /** Past their deadline, and kept by no hold. */
  due: number;
  held: number;
  /** Past their deadline, and kept by a minimum. */
  retained?: number;
  blockedBy: Record<string, number>;
  /** Of the due records: since when the oldest has waited. */
  oldestDueAt: number | null;
  /** The same for the blocked records that are late. */
  blockedSince?: number | undefined;
  /** When the policy's hours first began with the oldest due record waiting, if they have ended since. */
  missedAt?: number | undefined;
  /** It could not be counted, so its counts of zero mean nothing. */
  isUnknown?: boolean;
  /** The minimums that bear on its rows. One that is whole keeps them all, by the policy's own clock. */
  minimums?: { name: string; isWhole: boolean }[];
  forecast: Bucket[];
  /** Records a second that no number of workers can exceed. */
  rateLimit?: number | undefined;
  /** More workers would not get through what is due any sooner. */
  waitsOnTarget?: boolean | undefined;
  /** A pass through all its records is under way, and `due` is only an estimate. */
  isScanning?: boolean | undefined;
  /** Nothing is due, and nothing has changed shape, since it was last looked at. */
  isIdle?: boolean;
  /** Why it destroys nothing now, as it was asked to. */
  rest?: Objection | undefined;
  trouble?: Objection | undefined;
}

/** Whether a row with this cause in `blockedBy` is late. One that a hold or a minimum keeps is not. */
export function isLateWhenBlocked(cause: string): boolean {
  return !/^(Held|Minimum |Locked)/.test(cause);
}

export function emptyMeasure(policyId: number): Measure {
  return { policyId, due: 0, held: 0, blockedBy: {}, oldestDueAt: null, forecast: [] };
}

export interface ExportedRecord {
  fields: Record<string, unknown>;
  mediaIds?: readonly string[];
  /** Set if its content could not be recovered. */
  missing?: string;
}

export interface KeptByMinimum {
  reason: string;
  rows: number;
  /** When the last of them may go. Null if one has no clock. */
  until: string | null;
}

/** What a search for an erasure's rows found. This is a stored format. */
export interface Search {
  policies: {
    policyId: number;
    /** The account's rows that the policy would take. */
    rows: number;
    /** Those that its `where` or `condition` spares. */
    spared: number;
    /** Rows that a hold on the account would keep, and that may be someone else's. */
    nearMatches: number;
    /** Rows that someone who stays has too. */
    shared?: number;
    /** Those of its rows that a minimum keeps. */
    minimums?: KeptByMinimum[];
  }[];
  /** Tables that have the person's rows, or may, and that nothing takes. Null where those rows could not be counted. */
  unmapped: {
    table: string;
    rows: number | null;
    /** Set if the map has the table by now, under this policy. */
    policyId?: number;
    /** The rows have been moved to this archive table since the request listed it. */
    isArchive?: boolean;
  }[];
}

export interface Reappearance {
  erasureId: number;
  table: string;
  rows: number;
}

/** In doubt a hold reaches more, and an erasure takes less. */
export type Purpose = "hold" | "erasure";

/** Whom some subjects stand for. */
export interface Identities {
  /** For each subject, the further accounts by which that person's records are known. */
  pins: Map<string, string[]>;
  /** Why an erasure of them would also take what may be someone else's. */
  doubt?: string | undefined;
}

/** A table that looks personal, and that nothing covers. */
export interface Uncovered {
  table: string;
  /** It follows the table's name, as "has the column email" does. */
  why: string;
}

/** Whether a map can be put in force, and what its author should know. */
export interface MapAdmission extends Admission {
  /** Set if it reaches less than the map in force, which a hold forbids. */
  narrowing?: Objection | undefined;
  uncovered?: Uncovered[];
}

/** Some of a person's rows in one table. Each column is text. A table that has none is named once too. */
export interface PersonRows {
  table: string;
  rows: Record<string, string | null>[];
}

/** A table of a map, with those that belong to it. One that belongs to several is under each. */
export interface MapNode {
  table: string;
  /** How its rows come to be someone's. Names from the database are in backticks. */
  link: string;
  erase: string;
  children: MapNode[];
}

/** A policy has files in an archive target that could not be worked on, or that have been due since some time. */
export interface ArchiveTrouble {
  policyId: number;
  target: string;
  failure: string | null;
  since: number;
}

/** Whether what a policy has deleted from a table is still in its pages and statistics. */
export interface Vacuum {
  namespace: string;
  policy: string;
  table: string;
  vacuumedAt: number | null;
  /** An erasure or a large backlog has been through it since. */
  isOwed: boolean;
  heldBackBy: string | null;
  /** An estimate of the space that new rows can use, as of that vacuum. */
  freeBytes: number | null;
}
