import { type Erasure, NO_ERASURES } from "./erasure.ts";
import type { ExternalFacts, Facts, MessageFacts, OrphanFacts, RowFacts } from "./facts.ts";
import { openingAt } from "./hours.ts";
import { coversPolicy, type Minimum } from "./minimum.ts";
import { ageFor } from "./policy.ts";
import { copiesReachedAs } from "./reach.ts";
import { currentVersion, type Policy, type Rules, type StopReason } from "./rules.ts";
import { servesErasureAlone } from "./tablePolicy.ts";

/** What set the deadline, or why there is none. */
export type Reason =
  | "age"
  | "timer"
  | "readTimer"
  | "allViewed"
  | "requested"
  | "deleted"
  | "saved"
  | "noDeadline"
  | "orphaned"
  | "erased"
  | "copyEnded";

export type Keeper = "hold" | "minimum" | "suspended" | "breaker" | "unreadablePolicy" | StopReason;

interface Deadline {
  /** From when nobody can read the record. Infinity for never. */
  hideAt: number;
  /** When it would be destroyable with nothing keeping it. Answers to participants use this, so a hold never shows. */
  dueAt: number;
  reason: Reason;
  /** The policy version that set the deadline. */
  version: number;
}

export interface Verdict extends Deadline {
  /** From when the record may be destroyed. Infinity while anything but a minimum keeps it. */
  destroyAt: number;
  keptBy: Keeper | null;
  /** The minimum that keeps it longest, if that is past its deadline. */
  minimum?: string | undefined;
  /** The open erasures that reach it. */
  erasures: readonly Erasure[];
}

/** A row's clock before this is taken for "unset", or for a wrong unit. */
export const EARLIEST_CLOCK = Date.UTC(1971, 0, 1);

const LAST_OPENING = Date.UTC(9999, 0, 1);

/** A row that is due and has no subjects. If the verdict keeps this one, it keeps every row. */
export const OLDEST_ROW: RowFacts = {
  source: "table",
  clockAt: EARLIEST_CLOCK,
  acceptedAt: null,
  accounts: [],
  conversations: [],
  records: [],
};

/**
 * The one decision on when a record is hidden and when it may be destroyed. Where rules disagree, the first wins:
 *
 * | Rule    | Among several | The record is destroyed        |
 * | ------- | ------------- | ------------------------------ |
 * | hold    | any           | never                          |
 * | minimum | the longest   | not before its clock + minAge  |
 * | erasure | the earliest  | from when that took effect     |
 * | policy  | the shortest  | from its deadline              |
 *
 * A pause, a suspension and a policy's hours only ever put that off.
 */
export function verdict(record: Facts | OrphanFacts, policy: Policy, rules: Rules, now = -Infinity): Verdict {
  if (record.source === "orphan") return orphanVerdict(record, rules);
  const deadline = deadlineOf(record, policy);
  const erasures = erasuresOf(record, policy, rules);
  for (const { effectiveAt } of erasures) {
    if (effectiveAt < deadline.dueAt) Object.assign(deadline, { dueAt: effectiveAt, reason: "erased" });
    deadline.hideAt = Math.min(deadline.hideAt, effectiveAt);
  }
  const { hideAt, dueAt, reason, version } = deadline;
  let destroyAt = Math.max(dueAt, policy.resumedAt, rules.resumedAt);
  let minimum: string | undefined;
  for (const each of rules.minimums) {
    const until = (clockUnder(each, record, policy) ?? -Infinity) + each.minAge;
    if (until <= destroyAt) continue;
    destroyAt = until;
    minimum = until > now ? each.name : undefined;
  }
  for (const hold of rules.released.covering(record)) destroyAt = Math.max(destroyAt, hold.releasedAt ?? 0);
  const stop = stopOf(record, policy, rules);
  const keptBy = minimum && stop === null ? "minimum" : stop;
  const hours = record.source === "table" && currentVersion(policy)?.spec.table?.during;
  if (stop) destroyAt = Infinity;
  else if (hours && destroyAt < LAST_OPENING)
    destroyAt = Math.max(destroyAt, openingAt(hours, Math.max(destroyAt, now)).from);
  return { hideAt, dueAt, reason, version, destroyAt, keptBy, minimum, erasures };
}

/** Whether the law, and not an operator's choice, is why a record stays. */
export function isUnderObligation({ keptBy, minimum }: Verdict): boolean {
  return keptBy === "hold" || minimum !== undefined;
}

/** An orphan's owner is unknown, so any hold keeps it, and so does any minimum on messages. */
function orphanVerdict({ neededUntil: dueAt, isKeptElsewhere }: OrphanFacts, rules: Rules): Verdict {
  const keptBy = isKeptElsewhere || rules.holds.holds.length > 0 ? "hold" : rules.stoppedBy;
  const minAge = Math.max(0, ...rules.minimums.map((each) => (each.messages ? each.minAge : 0)));
  const destroyAt = keptBy ? Infinity : dueAt + minAge;
  return { hideAt: dueAt, dueAt, reason: "orphaned", version: 0, destroyAt, keptBy, erasures: NO_ERASURES };
}

/** What keeps a record until the rules change. */
function stopOf(record: Facts, policy: Policy, rules: Rules): Keeper | null {
  if (policy.fault !== null) return "unreadablePolicy";
  if (rules.holds.covering(record).length > 0) return "hold";
  if (record.source === "table" && record.linked && rules.holds.covering(record.linked).length > 0) return "hold";
  return rules.stoppedBy ?? (policy.suspended ? "suspended" : policy.tripped ? "breaker" : null);
}

/** What a minimum counts a record's age from. Undefined if it does not cover the record. */
function clockUnder(minimum: Minimum, record: Facts, policy: Policy): number | undefined {
  if (record.source !== "table" && record.source !== "copy")
    return coversPolicy(minimum, policy) ? record.acceptedAt : undefined;
  const { minimumClocks = {} } = record;
  return Object.hasOwn(minimumClocks, minimum.name) ? minimumClocks[minimum.name] : undefined;
}

/** An erasure reaches what existed when it took effect, under policies that have opted in. Copies outlive their policy. */
function erasuresOf(record: Facts, policy: Policy, rules: Rules): readonly Erasure[] {
  const { erasures, policies } = rules;
  if (erasures.erasures.length === 0) return NO_ERASURES;
  const optsIn = (each: Policy | undefined): unknown => each && currentVersion(each)?.spec.erasure;
  if (record.source === "copy") {
    const owners = record.owners.filter(({ policyId }) => optsIn(policies.get(policyId)));
    return [
      ...new Set(
        owners.flatMap(({ policyId, accounts }) => erasures.naming(copiesReachedAs(rules, policyId), accounts)),
      ),
    ];
  }
  if (!optsIn(policy)) return NO_ERASURES;
  if (record.source === "table") {
    const { listedBy } = record;
    if (!listedBy || policy.deleted) return NO_ERASURES;
    return erasures.erasures.filter(({ id, policyIds }) => listedBy.includes(id) && policyIds.includes(policy.id));
  }
  return erasures.naming(policy.id, ownersOf(record)).filter(({ effectiveAt }) => record.acceptedAt <= effectiveAt);
}

/** Whose a record is: a message is its sender's, and an external id belongs to the accounts that it was registered with. */
export function ownersOf(record: Facts): readonly string[] {
  if (record.source === "messages") return record.accounts.slice(0, 1);
  return ((record.source === "external" && record.subjects) || record).accounts;
}

function deadlineOf(record: Facts, policy: Policy): Deadline {
  if (record.source === "table") return rowDeadline(record, policy);
  if (record.source !== "copy") return acceptedDeadline(record, policy);
  const version = currentVersion(policy)?.version ?? 0;
  return { hideAt: record.neededUntil, dueAt: record.neededUntil, reason: "copyEnded", version };
}

function rowDeadline({ clockAt, failedAt = 0 }: RowFacts, policy: Policy): Deadline {
  const current = currentVersion(policy);
  const spec = current?.spec.table;
  if (!spec || servesErasureAlone(spec) || policy.deleted || clockAt === null || !(clockAt >= EARLIEST_CLOCK)) {
    return { hideAt: Infinity, dueAt: Infinity, reason: "noDeadline", version: current?.version ?? 0 };
  }
  const dueAt = Math.max(clockAt + spec.maxAge, current.inForceAt, failedAt);
  return { hideAt: dueAt, dueAt, reason: "age", version: current.version };
}

function acceptedDeadline(record: MessageFacts | ExternalFacts, policy: Policy): Deadline {
  const deadline: Deadline = { hideAt: Infinity, dueAt: Infinity, reason: "noDeadline", version: record.version };
  const shorten = (at: number, reason: Reason, version = record.version): void => {
    if (at >= deadline.hideAt) return;
    deadline.hideAt = at;
    deadline.reason = reason;
    deadline.version = version;
  };
  const isMessage = record.source === "messages";
  const openedAt = isMessage && record.kind === "story" ? null : record.allOpenedAt;
  let graceEnd = Infinity;

  for (const { version, inForceAt, spec } of policy.versions) {
    if (version < record.version) continue;
    // A later version reaches back, but nothing was due before that version existed.
    const floor = version === record.version ? -Infinity : inForceAt;
    const age = isMessage ? spec.messages && ageFor(spec.messages, record.kind) : spec.external?.maxAge;
    const ageEnd = Math.max(record.acceptedAt + (age ?? Infinity), floor);
    shorten(ageEnd, "age", version);
    if (openedAt === null || !spec.messages) continue;
    shorten(Math.max(openedAt + (spec.messages.afterAllViewed ?? Infinity), floor), "allViewed", version);
    graceEnd = Math.min(graceEnd, ageEnd, Math.max(openedAt + spec.messages.fetchGrace, floor));
  }
  const timerStart = record.ttlOnRead ? openedAt : record.acceptedAt;
  if (record.ttl !== null && timerStart !== null) {
    shorten(timerStart + record.ttl, record.ttlOnRead ? "readTimer" : "timer");
    if (!record.ttlOnRead) graceEnd = Math.min(graceEnd, timerStart + record.ttl);
  }
  if (policy.fault !== null) shorten(record.announcedHideAt, "age");

  if (!isMessage) {
    shorten(record.requestedAt === null ? Infinity : Math.max(record.requestedAt, record.acceptedAt), "requested");
  } else if (record.savedBy.length > 0) {
    deadline.hideAt = Infinity;
    deadline.reason = "saved";
  } else {
    deadline.hideAt = Math.max(deadline.hideAt, record.unsavedAt ?? -Infinity);
  }
  if (isMessage) shorten(record.deletedAt ?? Infinity, "deleted");

  const endedByOpen = isMessage && (deadline.reason === "allViewed" || deadline.reason === "readTimer");
  deadline.dueAt = endedByOpen ? Math.max(deadline.hideAt, graceEnd) : deadline.hideAt;
  // A hidden record stays hidden. That does not bring its destruction forward.
  deadline.hideAt = Math.min(deadline.hideAt, record.hiddenAt ?? Infinity);
  return deadline;
}
