// Why a policy in force is stopped or late.

import { SIGNALS } from "../../expiry/pace.sql.ts";
import { isLateWhenBlocked } from "../../expiry/reporting.ts";
import { count } from "../../rules/count.ts";
import { durationInWords, roughly, SECOND } from "../../rules/duration.ts";
import { keyOf } from "../../rules/resource.ts";
import { schemasInWords } from "../../rules/sqlName.ts";
import type { PolicyReport, StoreReport } from "../status.ts";
import { blockedCauseInWords } from "./blocked.ts";
import { CAUSES } from "./causes.ts";
import { POLICY, type Symptom } from "./problem.ts";
import { isAtWork } from "./stores.ts";

type Own = Omit<Symptom, "subject" | "stores" | "policies">;

/** `stopped` has the policies that something wider already stops. They are not called late as well. */
export function policySymptoms(report: StoreReport, stopped: ReadonlySet<string>, objective: number): Symptom[] {
  const { store, state } = report;
  const found = report.policies.filter(isAtWork).flatMap((part) => {
    const { namespace, name } = part.policy;
    const stop = stopOf(part);
    const delay = stop || stopped.has(keyOf(part.policy)) ? [] : (delayOf(part, state.now, objective) ?? []);
    return [stop ?? stopInSchemas(part), blocksOf(part), delay].flat().map((own) => ({
      ...own,
      subject: { kind: POLICY, namespace, name },
      stores: [store.name],
      policies: [keyOf(part.policy)],
    }));
  });
  // With no worker, every policy is late for one cause.
  const { late = [], others = [] } = Object.groupBy(found, ({ cause }) => (cause === "Late" ? "late" : "others"));
  if (late.length < 2) return found;
  const since = Math.min(...late.map((each) => each.since ?? Infinity));
  const together = {
    ...(late[0] as Symptom),
    subject: { kind: "Store", name: store.name },
    state: `has ${late.length} policies that are up to ${roughly(state.now - since)} late`,
    policies: late.flatMap(({ policies }) => policies),
  };
  return [...others, { ...together, since }];
}

function stopOf({ policy, trouble }: PolicyReport): Own | undefined {
  if (policy.fault !== null)
    return { cause: "Stopped", state: "is stopped", reason: "Unreadable", message: policy.fault };
  if (policy.suspended) return { cause: "Suspended", state: "is suspended" };
  if (!policy.tripped) return trouble && { cause: "Stopped", state: "is stopped", ...trouble };
  const command = `lapse resume --policy ${policy.name} -n ${policy.namespace}`;
  const message = `${CAUSES.BreakerTripped.means} Find out why so much is due, and then run \`${command}\`.`;
  return { cause: "BreakerTripped", state: "is stopped", message };
}

function stopInSchemas({ stoppedIn = [] }: PolicyReport): Own[] {
  return [...Map.groupBy(stoppedIn, ({ reason }) => reason)].map(([reason, alike]) => ({
    cause: "SchemaStopped",
    reason,
    state: `is stopped in ${schemasInWords(alike.map(({ schema }) => schema))}`,
    message: `It is stopped in ${schemasInWords(alike.map(({ schema }) => schema))}, which its counts may leave out. ${alike[0]?.message}`,
  }));
}

function blocksOf({ blockedBy, blockedSince, trouble }: PolicyReport): Own[] {
  const rowsOf = (rows: number, kind: string): string => `${count(rows)} ${kind}row${rows === 1 ? "" : "s"}`;
  const { ClockBefore1971: unset = 0, ...others } = blockedBy;
  const late = Object.entries(others).filter(([cause]) => isLateWhenBlocked(cause));
  return [
    ...late.map(([cause, rows]): Own => {
      const message = `${cause}: ${blockedCauseInWords(cause)}`;
      return { cause: "Blocked", state: `cannot delete ${rowsOf(rows, "overdue ")}`, message, since: blockedSince };
    }),
    ...(unset > 0 && !trouble
      ? [{ cause: "UnsetClocks", state: `keeps ${rowsOf(unset, "")} with no clock` } as const]
      : []),
  ];
}

function delayOf(part: PolicyReport, now: number, objective: number): Own | undefined {
  const { rest, missedAt, waited, due, rate = 0, rateLimit = Infinity, isBacklog, slowedBy } = part;
  if (rest && missedAt !== undefined) {
    const message = `${CAUSES.MissedHours.means} ${rest.message} ${CAUSES.MissedHours.fix}`;
    return { cause: "MissedHours", reason: rest.reason, state: "has missed its hours", message, since: missedAt };
  }
  if (waited <= objective) return rest && { cause: "OutsideHours", state: "waits for its hours", ...rest };
  const late = { reason: "Lagging", state: `is ${roughly(waited)} late`, since: now - waited };
  const goal = `The objective is ${durationInWords(objective)}.`;
  const exceeds = (perSecond: number): boolean => rate > 0 && due > (perSecond * objective) / SECOND;
  const limit = exceeds(rateLimit) ? ` Its maxRowsPerSecond is ${count(rateLimit)}.` : "";
  const pace = slowedBy ? ` It gives way to ${SIGNALS[slowedBy]}.` : "";
  // A few records that stay while many others go are stuck, and are no backlog.
  if (isBacklog && exceeds(rate)) {
    const message = `At the present rate, the ${count(due)} records that have been counted take ${roughly((due / rate) * SECOND)}.${limit}${pace}`;
    return { cause: "CatchingUp", state: "is catching up", message, since: late.since };
  }
  if (limit) return { ...late, cause: "RateLimited", message: `${goal}${limit} ${CAUSES.RateLimited.fix}` };
  return { ...late, cause: "Late", message: `${goal}${pace} ${CAUSES.Late.fix}` };
}
