import { type Bookmark, readBookmark } from "../db/bookmarks.sql.ts";
import { type StoreState, storeState } from "../db/state.sql.ts";
import type { Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { type Bucket, readWorkSamples, type StoreLoad } from "../expiry/forecast.ts";
import { emptyMeasure, type Measure, type Objection } from "../expiry/reporting.ts";
import { type CleanupSummary, cleanupName, summariseCleanups } from "../expiry/tombstones.sql.ts";
import { MINUTE, SECOND } from "../rules/duration.ts";
import { isFromMap } from "../rules/mapPolicies.ts";
import type { Policy, Rules, StopReason } from "../rules/rules.ts";
import { FINDINGS_BOOKMARK, type Findings } from "../sweep/sweep.ts";

export interface PolicyReport extends Measure {
  policy: Policy;
  stoppedBy: Rules["stoppedBy"];
  /** How long the oldest destroyable record has waited, in milliseconds. */
  lag: number;
}

/** One store as it stands, read from the records themselves and not from any worker. */
export interface StoreReport {
  store: Store;
  state: StoreState;
  policies: PolicyReport[];
  cleanups: CleanupSummary[];
  load: StoreLoad;
  lastSweep: Bookmark<Findings> | undefined;
}

export async function reportOn(engine: Engine, store: Store): Promise<StoreReport> {
  const snapshots = await store.snapshots();
  const state = await storeState(store.database);
  const cleanups = await summariseCleanups(store.database);
  const near = Math.max(5 * MINUTE, 3 * engine.settings.operator.podStartup);
  const measures = new Map<number, Measure>();
  for (const source of Object.values(engine.sources)) {
    for (const measure of await source.measure(store, snapshots, near)) measures.set(measure.policyId, measure);
  }
  // A map's policies have no age, and its erasures report on them.
  const isShown = (policy: Policy): boolean =>
    !isFromMap(policy) || policy.tripped === true || cleanups.some(({ policyId }) => policyId === policy.id);
  const policies = snapshots.flatMap(({ rules }) =>
    [...rules.policies.values()].filter(isShown).map((policy): PolicyReport => {
      const measure = measures.get(policy.id) ?? emptyMeasure(policy.id);
      // What was stopped on purpose is not late, and lag counts from when it was let go.
      const stopped = policy.suspended || policy.tripped || rules.stoppedBy === "paused";
      const waitingSince = stopped
        ? Infinity
        : Math.max(measure.oldestDueAt ?? Infinity, policy.resumedAt, rules.resumedAt);
      const isFinal = (kind: string): unknown => engine.sources[policy.source].cleanups?.[kind]?.isFinal;
      const unshreddedSince =
        cleanups.find((each) => each.policyId === policy.id && isFinal(each.kind))?.owedSince ?? Infinity;
      const lag = Math.max(0, state.now - Math.min(waitingSince, unshreddedSince));
      return { ...measure, policy, stoppedBy: rules.stoppedBy, lag };
    }),
  );
  const samples = await readWorkSamples(store.database);
  const load = { now: state.now, ...loadOf(policies, engine.settings.lagObjective), samples };
  return { store, state, policies, cleanups, load, lastSweep: await readBookmark(store.database, FINDINGS_BOOKMARK) };
}

/** The work that more workers could get through sooner: none that is stopped, and no more than a rate limit lets by. */
function loadOf(policies: readonly PolicyReport[], objective: number): Pick<StoreLoad, "backlog" | "forecast"> {
  let backlog = 0;
  const buckets = new Map<string, Bucket>();
  for (const { policy, stoppedBy, due, forecast, waitsOnTarget, rateLimit = Infinity } of policies) {
    if (stoppedBy || policy.suspended || policy.tripped || policy.fault !== null) continue;
    backlog += waitsOnTarget ? 0 : Math.min(due, (rateLimit * objective) / SECOND);
    for (const { at, width, records } of forecast) {
      const bucket = buckets.get(`${at}/${width}`) ?? { at, width, records: 0 };
      bucket.records += Math.min(records, (rateLimit * width) / SECOND);
      buckets.set(`${at}/${width}`, bucket);
    }
  }
  return { backlog, forecast: [...buckets.values()].sort((first, second) => first.at - second.at) };
}

const STOPS: Record<StopReason, Objection> = {
  unconfirmed: {
    reason: "RulesUnconfirmed",
    message:
      "Its store has restarted, or been restored or handed over, and destroys nothing until the operator or `lapse run` confirms its rules.",
  },
  paused: { reason: "Paused", message: "A pause is on, so nothing is destroyed. Run `lapse resume`." },
  unreadableHold: {
    reason: "UnreadableHold",
    message:
      "A hold or a minimum in its namespace cannot be read or placed, so nothing is destroyed there. That rule's status says why.",
  },
};

const SUSPENDED: Objection = {
  reason: "Suspended",
  message: "Nothing is destroyed while the policy is suspended. Remove `suspend` from its manifest.",
};

export const TRIPPED: Objection = {
  reason: "BreakerTripped",
  message:
    "The policy stopped at guard.maxPerHour. Find out why so much is due, and then run `lapse resume --policy NAME`.",
};

/** Why a policy in force is not getting its work done, with the way out. `owed` are its own tombstones. */
export function obstacleTo(
  { policy, stoppedBy, trouble }: PolicyReport,
  owed: readonly CleanupSummary[],
): Objection | undefined {
  if (stoppedBy) return STOPS[stoppedBy];
  if (policy.fault !== null) return { reason: "Unreadable", message: policy.fault };
  if (policy.suspended) return SUSPENDED;
  if (policy.tripped) return { ...TRIPPED, message: TRIPPED.message.replace("NAME", policy.name) };
  const failing = owed.find(({ lastCause }) => lastCause !== null);
  if (trouble || !failing) return trouble;
  return {
    reason: "PurgeFailing",
    message: `Removing copies from ${cleanupName(failing.kind)} fails (${failing.lastCause}). Lapse keeps trying. Mend the target, and run \`lapse purge retry\`.`,
  };
}
