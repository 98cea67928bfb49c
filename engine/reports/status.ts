import { recentRates } from "../audit/totals.ts";
import { type Bookmark, readBookmark } from "../db/bookmarks.sql.ts";
import { type Pause, pausesIn, type StoreState, storeState } from "../db/state.sql.ts";
import type { Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { type Bucket, readWorkSamples, type StoreLoad } from "../expiry/forecast.ts";
import type { Signal } from "../expiry/pace.sql.ts";
import { Pace, type PaceReport, SLOWEST_RATE } from "../expiry/pace.ts";
import { type ArchiveTrouble, emptyMeasure, type Measure } from "../expiry/reporting.ts";
import { placesOf } from "../expiry/sources.ts";
import { type CleanupSummary, summariseCleanups } from "../expiry/tombstones.sql.ts";
import { isDerived } from "../rules/derivedPolicies.ts";
import { MINUTE, SECOND } from "../rules/duration.ts";
import { keyOf } from "../rules/resource.ts";
import { currentVersion, type Policy, type Rules } from "../rules/rules.ts";
import { FINDINGS_BOOKMARK, type Findings } from "../sweep/sweep.ts";
import { sumParts, type TemplateMeasure } from "./templates.ts";

export interface PolicyReport extends TemplateMeasure {
  policy: Policy;
  stoppedBy: Rules["stoppedBy"];
  /** How long the oldest record that should have gone has waited, in milliseconds. */
  lag: number;
  /** The same among those that nothing blocks. */
  waited: number;
  /** The oldest fell due through a change of rules: a new version, a release or a resume. */
  isBacklog: boolean;
  /** Records destroyed or archived a second, lately. It is measured only while some policy is behind. */
  rate?: number | undefined;
  /** What its backlog gives way to. */
  slowedBy?: Signal | undefined;
}

/** One store as it stands, read from the records themselves and not from any worker. */
export interface StoreReport {
  store: Store;
  state: StoreState;
  pauses: Pause[];
  policies: PolicyReport[];
  /** For each part of a template, that template, whose report has the part's figures. */
  templateIds: ReadonlyMap<number, number>;
  cleanups: CleanupSummary[];
  archives: ArchiveTrouble[];
  load: StoreLoad;
  pace: PaceReport;
  lastSweep: Bookmark<Findings> | undefined;
}

export async function reportOn(engine: Engine, store: Store): Promise<StoreReport> {
  const snapshots = await store.snapshots();
  const state = await storeState(store.database);
  const parts = snapshots.flatMap(({ rules }) => [...rules.policies.values()].filter(({ templateId }) => templateId));
  const templateIds = new Map(parts.map(({ id, templateId }) => [id, templateId ?? id]));
  const cleanups = (await summariseCleanups(store.database)).map((each) => ({
    ...each,
    policyId: templateIds.get(each.policyId) ?? each.policyId,
  }));
  const archives = (await Array.fromAsync(placesOf(engine), ({ place }) => place.troubles?.(store) ?? [])).flat();
  const near = Math.max(5 * MINUTE, 3 * engine.settings.operator.podStartup);
  const measures = new Map<number, Measure>();
  for (const source of Object.values(engine.sources)) {
    for (const measure of await source.measure(store, snapshots, near)) measures.set(measure.policyId, measure);
  }
  for (const template of snapshots.flatMap(({ rules }) => [...rules.templates.values()])) {
    const own = parts.flatMap(({ id, templateId, schema = "" }) => {
      const measure = templateId === template.id && measures.get(id);
      return measure ? { schema, measure } : [];
    });
    measures.set(template.id, sumParts(template, own));
  }
  // The policies of a map and of archive tables have no age, and erasures report on them.
  const isShown = (policy: Policy): boolean =>
    !policy.templateId &&
    (!isDerived(policy) || policy.tripped === true || cleanups.some(({ policyId }) => policyId === policy.id));
  const policies = snapshots.flatMap(({ rules }) =>
    [...rules.policies.values(), ...rules.templates.values()].filter(isShown).map((policy): PolicyReport => {
      const measure = measures.get(policy.id) ?? emptyMeasure(policy.id);
      // What was stopped on purpose is not late, and lag counts from when it was let go.
      const stopped = policy.suspended || policy.tripped || rules.stoppedBy === "paused";
      const waitingSince = stopped
        ? Infinity
        : Math.max(measure.oldestDueAt ?? Infinity, policy.resumedAt, rules.resumedAt);
      const isFinal = (kind: string): unknown => engine.sources[policy.source].cleanups?.[kind]?.isFinal;
      const unshreddedSince =
        cleanups.find((each) => each.policyId === policy.id && isFinal(each.kind))?.owedSince ?? Infinity;
      const waited = Math.max(0, state.now - Math.min(waitingSince, unshreddedSince));
      const lateSince = stopped ? Infinity : Math.min(measure.blockedSince ?? Infinity, measure.missedAt ?? Infinity);
      const releases = rules.released.holds.map(({ releasedAt }) => releasedAt ?? 0);
      const changedAt = Math.max(
        currentVersion(policy)?.inForceAt ?? 0,
        policy.resumedAt,
        rules.resumedAt,
        ...releases,
      );
      const lag = Math.max(waited, state.now - lateSince);
      return { ...measure, policy, stoppedBy: rules.stoppedBy, lag, waited, isBacklog: waitingSince <= changedAt };
    }),
  );
  const { lagObjective } = engine.settings;
  const behind = policies.filter(({ waited }) => waited > lagObjective);
  const rates = behind.length > 0 ? await recentRates(store.database, Math.max(MINUTE, lagObjective)) : [];
  for (const part of behind) part.rate = rates.find((each) => keyOf(each) === keyOf(part.policy))?.rate;
  const pauses = state.paused.length > 0 ? await pausesIn(store.database) : [];
  const samples = await readWorkSamples(store.database);
  const pace = await Pace.of(store).report();
  for (const part of policies) if (part.due > 0 && !part.trouble && !part.stoppedBy) part.slowedBy = pace.signal;
  const load = { now: state.now, ...loadOf(policies, lagObjective), samples };
  return {
    store,
    state,
    pauses,
    policies,
    templateIds,
    cleanups,
    archives: archives.map((each) => ({ ...each, policyId: templateIds.get(each.policyId) ?? each.policyId })),
    load,
    pace,
    lastSweep: await readBookmark(store.database, FINDINGS_BOOKMARK),
  };
}

/** The work that more workers could get through sooner: none that is stopped, and no more than a rate limit lets by. */
function loadOf(policies: readonly PolicyReport[], objective: number): Pick<StoreLoad, "backlog" | "forecast"> {
  let backlog = 0;
  const buckets = new Map<string, Bucket>();
  for (const { policy, stoppedBy, due, forecast, waitsOnTarget, slowedBy, rateLimit: cap = Infinity } of policies) {
    if (stoppedBy || policy.suspended || policy.tripped || policy.fault !== null) continue;
    // More workers would only share the same turns.
    const rateLimit = Math.min(cap, slowedBy ? SLOWEST_RATE : Infinity);
    backlog += waitsOnTarget ? 0 : Math.min(due, (rateLimit * objective) / SECOND);
    for (const { at, width, records } of forecast) {
      const bucket = buckets.get(`${at}/${width}`) ?? { at, width, records: 0 };
      bucket.records += Math.min(records, (rateLimit * width) / SECOND);
      buckets.set(`${at}/${width}`, bucket);
    }
  }
  return { backlog, forecast: [...buckets.values()].sort((first, second) => first.at - second.at) };
}
