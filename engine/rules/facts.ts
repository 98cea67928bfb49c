import type { Holdable } from "./coverage.ts";
import type { ConversationKind } from "./policy.ts";

/** What messages and external ids have in common: Lapse accepted them, under a version, and may have hidden them. */
export interface AcceptedFacts extends Holdable {
  acceptedAt: number;
  version: number;
  ttl: number | null;
  ttlOnRead: boolean;
  /** When the last recipient first opened it, once all have. */
  allOpenedAt: number | null;
  hiddenAt: number | null;
  /** The deadline that readers were last given. It is relied on only while the policy is unreadable. */
  announcedHideAt: number;
}

export interface MessageFacts extends AcceptedFacts {
  source: "messages";
  kind: ConversationKind;
  savedBy: readonly string[];
  /** When the last save was withdrawn. */
  unsavedAt: number | null;
  deletedAt: number | null;
}

export interface ExternalFacts extends AcceptedFacts {
  source: "external";
  /** A deadline that the platform asked for. */
  requestedAt: number | null;
  /** The accounts that this registration named, without those that it inherited. */
  subjects?: { accounts: readonly string[] };
}

export interface RowFacts extends Holdable {
  source: "table";
  /** The instant that the row's clock stands for. Null if it has none, or fails the policy's `where` or `condition`. */
  clockAt: number | null;
  /** When it was last seen to fail the policy's condition. Lag counts from here. */
  failedAt?: number | undefined;
  /** By name, each minimum that covers it or a row that would go with it, and the latest of their clocks. */
  minimumClocks?: Readonly<Record<string, number>> | undefined;
  /** The erasures that listed it when they took effect, if it passes `where` and `condition`. */
  listedBy?: readonly number[];
  /** Holds on these keep it too: the subjects of rows that deleting it would delete or change, or that keep those. */
  linked?: Holdable | undefined;
}

/** A key or a blob whose message is not there. It may belong to a send in flight, or to a store restored to the wrong point. */
export interface OrphanFacts {
  source: "orphan";
  id: string;
  /** The latest that its message could have needed it. */
  neededUntil: number;
  /** For one of no known namespace: some namespace has a hold, or is stopped. */
  isKeptElsewhere: boolean;
}

/** A row that has left its table, and is kept aside for `lapse restore`, for a hold, or in an archive. */
export interface CopyFacts extends Holdable, Pick<RowFacts, "minimumClocks"> {
  source: "copy";
  /** The row's accounts under each policy that governs it. Erasures match these, and holds match all its subjects. */
  owners: readonly { policyId: number; accounts: readonly string[] }[];
  neededUntil: number;
}

export type Facts = MessageFacts | ExternalFacts | RowFacts | CopyFacts;
