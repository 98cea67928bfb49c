import { dueBefore, type StoreLoad } from "../../engine/expiry/forecast.ts";
import { sumOf } from "../../engine/rules/count.ts";
import { durationInWords, MINUTE, SECOND } from "../../engine/rules/duration.ts";
import { growthWasInVain, measureCapacity, recentRate, refusesBatches } from "./capacity.ts";

/** Records a second for a worker that has yet to be measured. Low, so that the first storm finds too many workers. */
const UNMEASURED_CAPACITY = 1000;
const HEADROOM = 1.2;
/** Extra lead time on top of a Pod's start-up, for the operator's loop and the scheduler. */
const NOTICE = 30 * SECOND;
/** How long a database that gained nothing from more workers is left before they are tried again. */
const RETRY_GROWTH_AFTER = 15 * MINUTE;

export interface ScalingRules {
  min: number;
  max: number;
  podStartup: number;
  scaleDownAfter: number;
  lagObjective: number;
}

export interface FleetState {
  /** Any steady clock. It need not agree with the stores'. */
  now: number;
  replicas: number;
  ready: number;
  /** The load is undefined for a store that could not be read. */
  stores: readonly { name: string; maxBatches: number; load: StoreLoad | undefined }[];
}

/** What one plan hands to the next. A new leader starts without. */
export interface ScalingMemory {
  needs: readonly { at: number; replicas: number }[];
  stores: ReadonlyMap<string, { capacity?: number; inVainAt?: number }>;
}

export interface ScalingPlan {
  replicas: number;
  reason: string;
  /** Measured records a second for one worker, or 0 before any batch. */
  capacity: number;
  /** Why more workers would not help, if they are wanted and would not. */
  databaseLimit?: string;
  memory: ScalingMemory;
}

interface Demand {
  name: string;
  backlog: number;
  /** Records a second. */
  rate: number;
  workers: number;
  capacity?: number;
  inVainAt?: number;
  limit?: string;
  /** The most workers that the store can keep busy now. */
  usable: number;
}

/** How many workers a fleet should have. It grows ahead of the work, shrinks slowly, and not while a store is unread. */
export function planReplicas(rules: ScalingRules, fleet: FleetState, memory?: ScalingMemory): ScalingPlan {
  const demands = fleet.stores.flatMap(({ load, ...store }) =>
    load ? [demandOf({ ...store, load }, rules, fleet, memory?.stores.get(store.name) ?? {})] : [],
  );
  const unread = fleet.stores.filter((store) => !store.load).map((store) => store.name);
  const asked = Math.ceil(sumOf(demands, (demand) => demand.workers));
  const share = (demand: Demand): number => Math.min(demand.workers, demand.usable);
  const elsewhere = sumOf(demands, (demand) => (demand.limit && demand.usable <= fleet.replicas ? 0 : share(demand)));
  const needed = Math.ceil(Math.min(sumOf(demands, share), Math.max(fleet.replicas, elsewhere)));

  const needs = [
    ...(memory?.needs ?? [{ at: fleet.now, replicas: fleet.replicas }]),
    { at: fleet.now, replicas: unread.length > 0 ? Math.max(needed, fleet.replicas) : needed },
  ].filter(({ at }) => at >= fleet.now - rules.scaleDownAfter);
  const lately = Math.max(...needs.map((need) => need.replicas));
  const replicas = Math.min(rules.max, Math.max(rules.min, needed, Math.min(lately, fleet.replicas)));

  const measured = demands.flatMap((demand) => demand.capacity ?? []);
  const capacity = measured.length > 0 ? Math.round(Math.min(...measured)) : 0;
  const limited = demands.find((demand) => demand.limit && demand.workers > demand.usable);
  const databaseLimit = limited && asked > replicas && replicas < rules.max ? limited.limit : undefined;
  const remembered = demands.map(({ name, capacity, inVainAt }) => [name, { capacity, inVainAt }] as const);
  return {
    replicas,
    reason: explain({ replicas, needed, capacity }, demands, rules, fleet),
    capacity,
    databaseLimit,
    memory: { needs, stores: new Map([...(memory?.stores ?? []), ...remembered]) },
  };
}

function demandOf(
  { name, maxBatches, load }: { name: string; maxBatches: number; load: StoreLoad },
  rules: ScalingRules,
  fleet: FleetState,
  known: { capacity?: number; inVainAt?: number },
): Demand {
  const capacity = measureCapacity(load, known.capacity);
  const workersFor = (rate: number): number => (HEADROOM * rate) / (capacity ?? UNMEASURED_CAPACITY);
  const coming = Math.max(rateForForecast(load, rules), recentRate(load));
  const catchingUp = rateForBacklog(load, rules);
  const rate = Math.max(coming, catchingUp);
  const demand = { name, backlog: load.backlog, rate, workers: workersFor(rate), capacity };

  const isBehind = load.backlog > (recentRate(load) * rules.lagObjective) / 2 / SECOND;
  const stillInVain = known.inVainAt !== undefined && fleet.now - known.inVainAt < RETRY_GROWTH_AFTER;
  if (isBehind && (stillInVain || growthWasInVain(load))) {
    const limit = `the store "${name}" went no faster with more workers. Give its database more resources, or add a store`;
    return { ...demand, limit, usable: fleet.replicas, inVainAt: stillInVain ? known.inVainAt : fleet.now };
  }
  const limit = `the store "${name}" runs at most ${maxBatches} batches at once. Raise its maxBatches if its database has room, or add a store`;
  if (isBehind && refusesBatches(load)) return { ...demand, limit, usable: fleet.replicas };
  // A backlog is met in steps, so that each shows whether the database keeps up.
  const step = Math.max(workersFor(coming), 2 * fleet.ready, fleet.ready + 4);
  return maxBatches <= step ? { ...demand, limit, usable: maxBatches } : { ...demand, usable: step };
}

/** The least rate that clears every stretch of the near future within half the objective. */
function rateForForecast({ now, forecast }: StoreLoad, rules: ScalingRules): number {
  const near = forecast.filter((bucket) => bucket.at < now + rules.podStartup + NOTICE);
  let rate = 0;
  for (const [index, first] of near.entries()) {
    let records = 0;
    for (const last of near.slice(index)) {
      records += last.records;
      rate = Math.max(rate, records / (last.at + last.width - first.at + rules.lagObjective / 2));
    }
  }
  return rate * SECOND;
}

/** A new worker is no use for a backlog that is gone before it starts. */
function rateForBacklog({ now, backlog, forecast }: StoreLoad, rules: ScalingRules): number {
  const span = Math.max(rules.podStartup, rules.lagObjective, SECOND);
  return ((backlog + dueBefore(forecast, now + span)) * SECOND) / span;
}

function explain(
  { replicas, needed, capacity }: { replicas: number; needed: number; capacity: number },
  demands: readonly Demand[],
  rules: ScalingRules,
  fleet: FleetState,
): string {
  if (fleet.replicas < rules.min && needed <= rules.min) return `the fleet's min is ${rules.min}`;
  if (fleet.replicas > rules.max) return `the fleet's max is ${rules.max}`;
  if (replicas < fleet.replicas) return `no more were needed for ${durationInWords(rules.scaleDownAfter)}`;
  const backlog = sumOf(demands, (demand) => demand.backlog);
  const rate = Math.ceil(sumOf(demands, (demand) => demand.rate));
  const pace = capacity > 0 ? `a worker destroys ${capacity}` : `an unmeasured worker counts as ${UNMEASURED_CAPACITY}`;
  const horizon = durationInWords(rules.podStartup + NOTICE);
  const capped = needed > rules.max ? `; the fleet's max is ${rules.max}` : "";
  return `a backlog of ${backlog} and the forecast for the next ${horizon} need ${rate} records a second, and ${pace}${capped}`;
}
