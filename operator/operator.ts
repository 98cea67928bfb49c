import type { Governor } from "../engine/db/governor.sql.ts";
import type { Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import type { StoreLoad } from "../engine/expiry/forecast.ts";
import { SAMPLE_WIDTH } from "../engine/expiry/forecast.ts";
import { Reaper } from "../engine/expiry/reaper.ts";
import { reportOn, type StoreReport } from "../engine/reports/status.ts";
import { noteWithheld } from "../engine/reports/withheld.ts";
import type { Resource } from "../engine/rules/resource.ts";
import { type Loop, runLoop, Wakeup } from "../engine/runtime/loop.ts";
import { type Reading, reading } from "../engine/runtime/metrics.ts";
import { keepCheckpoint } from "./stores/checkpoints.ts";
import type { Cluster } from "./runtime/cluster.ts";
import type { Context } from "./runtime/context.ts";
import { surveyErasures } from "./kinds/erasure/survey.ts";
import { healthGauges, reportGauges, resourceGauges } from "./stores/gauges.ts";
import { surveyActiveHolds } from "./kinds/hold/survey.ts";
import { KeyringKeeper } from "./stores/keyringKeeper.ts";
import { surveyMinimums } from "./kinds/minimum/survey.ts";
import { UnplacedRules } from "./runtime/placing/unplaced.ts";
import { publishMeasures, withheldSpecs } from "./kinds/policy/survey.ts";
import { ProtectionKeeper } from "./kinds/hold/protection.ts";
import { Resources } from "./runtime/resources.ts";
import { StatusBoard } from "./runtime/statusBoard.ts";
import { StoreHealth } from "./stores/health.ts";
import { StoreTender } from "./stores/tender.ts";

const LIST_EVERY = 10_000;
const MEASURE_EVERY = 2000;
/** Counting never takes more than this share of one connection, however large the store. */
const MEASURING_DUTY = 0.05;

export interface OperatorOptions {
  /** Given each store's load every few seconds. Undefined for one that could not be read. */
  onLoads?(loads: ReadonlyMap<string, StoreLoad | undefined>): Promise<void>;
  checkpointEvery?: number;
  measuringDuty?: number;
  /** A store that the other kind of governor has is passed over, as if it were down. */
  governor?: Governor;
  /** So is one for which this gives a reason. */
  whyNotLed?(store: Store): string | undefined;
  /** Those that an earlier term in this process could not place. */
  unplaced?: UnplacedRules;
  /** Whether a first keyring may be made while a store does not answer. */
  isNew?: boolean;
}

export interface Operator {
  /** Resolves when the term has ended and its last write is done. */
  stopped: Promise<void>;
  /** Why the rules are not yet in force in every store, during start-up. */
  notReady(): string | undefined;
  /** Whether the store has been given its rules in this term, and since it was last away. */
  hasConfirmed(store: Store): boolean;
  /** Why the store may destroy under rules that are out of date. A namespace that is stopped is no such trouble. */
  troubleIn(store: Store): string | undefined;
  isFailing(resource: Resource): boolean;
  keyringTrouble(): string | undefined;
}

/** Runs one term as leader: until `leading` aborts. */
export function startOperator(
  installation: Engine,
  cluster: Cluster,
  leading: AbortSignal,
  options: OperatorOptions = {},
): Operator {
  const { measuringDuty: duty = MEASURING_DUTY } = options;
  const keeper = new KeyringKeeper(!options.isNew);
  // The operator reads the keyring where it keeps it, not from a mounted file that lags behind.
  const engine: Engine = { ...installation, keyring: () => keeper.current() };
  const health = new StoreHealth(engine, options.governor, options.whyNotLed);
  const boards = {
    policies: new StatusBoard<"RetentionPolicy">(cluster, engine.log),
    holds: new StatusBoard<"LegalHold">(cluster, engine.log),
    minimums: new StatusBoard<"RetentionMinimum">(cluster, engine.log),
    erasures: new StatusBoard<"ErasureRequest">(cluster, engine.log),
  };
  const context: Context = {
    engine,
    cluster,
    health,
    unplaced: options.unplaced ?? new UnplacedRules(),
    ...boards,
    missingCrdFields: [],
    idlePolicies: new Set(),
    surveyWakeup: new Wakeup(),
    erasureWakeup: new Wakeup(),
    protectWakeup: new Wakeup(),
    leading,
  };
  const resources = new Resources(context);
  const stores = [...engine.stores.values()];
  const reports = new Map<Store, StoreReport>();
  /** The namespaces whose rules a store has not taken. Undefined unless it has been confirmed this term, and answered since. */
  const unfinishedIn = (store: Store): ReadonlySet<string> | undefined => resources.confirmerOf(store).unfinished;
  const protection = new ProtectionKeeper();
  const keyringWakeup = new Wakeup();
  const tender = new StoreTender(context, resources, keyringWakeup);
  let crdsChecked = false;

  async function checkCrds(): Promise<void> {
    context.missingCrdFields = await cluster.missingCrdFields();
    if (context.missingCrdFields.length > 0)
      engine.log.warn({ fields: context.missingCrdFields }, "the installed CRDs are older than this operator");
    if (!crdsChecked) resources.watch();
    crdsChecked = true;
  }

  async function measure(store: Store): Promise<void> {
    try {
      const last = reports.get(store)?.load;
      // With every worker dead, an idle table that has work must still be seen to be late.
      if (last?.samples.every(({ at }) => at < last.now - 2 * SAMPLE_WIDTH)) await new Reaper(engine, store).wake();
      reports.set(store, await reportOn(engine, store));
    } catch (error) {
      reports.delete(store);
      throw error;
    }
  }

  /** What each store was last told, and in which of its incarnations. */
  const told = new Map<Store, string>();
  async function noteWithheldIn(store: Store): Promise<void> {
    const specs = withheldSpecs(context);
    const text = JSON.stringify([health.stateOf(store)?.incarnation, specs]);
    if (!unfinishedIn(store) || told.get(store) === text) return;
    await noteWithheld(store, specs);
    told.set(store, text);
  }

  const readable = (): Map<Store, StoreReport> => new Map([...reports].filter(([store]) => !health.isDown(store)));
  const loops: Loop[] = [
    { name: "keyring", every: 5000, wakeup: keyringWakeup, runOnce: () => keeper.runOnce(context, reports.values()) },
    { name: "crds", every: LIST_EVERY, runOnce: checkCrds },
    { name: "list", every: LIST_EVERY, runOnce: async () => void (crdsChecked && (await resources.relist())) },
    { name: "status", every: MEASURE_EVERY / 2, duty: 0.2, runOnce: () => publishMeasures(context, readable()) },
    {
      name: "survey",
      every: 5000,
      duty,
      wakeup: context.surveyWakeup,
      runOnce: () => surveyMinimums(context).then(() => surveyActiveHolds(context)),
    },
    {
      name: "erasures",
      every: 2000,
      duty,
      wakeup: context.erasureWakeup,
      runOnce: () => surveyErasures(context),
    },
    {
      name: "protect",
      every: 2000,
      duty,
      wakeup: context.protectWakeup,
      runOnce: () => protection.runOnce(context, resources.heldNamespaces()),
    },
    {
      name: "scale",
      every: MEASURE_EVERY,
      runOnce: async () => options.onLoads?.(new Map(stores.map((store) => [store.name, readable().get(store)?.load]))),
    },
    ...stores.flatMap((store): Loop[] => [
      { name: "confirm", every: 700, runOnce: () => (crdsChecked ? tender.tend(store) : health.probe(store)) },
      { name: "guard", every: 250, runOnce: () => context.unplaced.guard(context, store) },
      { name: "measure", every: MEASURE_EVERY, duty, runOnce: () => measure(store) },
      { name: "withheld", every: 500, runOnce: () => noteWithheldIn(store) },
      {
        name: "checkpoint",
        every: options.checkpointEvery ?? 30_000,
        runOnce: async () => void (unfinishedIn(store) && (await keepCheckpoint(context, store))),
      },
    ]),
  ];

  const gauges = (): Reading[] => [
    reading("lapse_lag_objective_seconds", {}, engine.settings.lagObjective / 1000),
    reading("lapse_last_list_age_seconds", {}, (performance.now() - resources.listedAt) / 1000),
    reading("lapse_crds_current", {}, context.missingCrdFields.length === 0),
    reading("lapse_keyring_ok", {}, keeper.trouble === undefined),
    ...healthGauges(context),
    ...resourceGauges(context, resources.orphanedHolds),
    ...[...readable().values()].flatMap(reportGauges),
  ];
  engine.metrics.report(gauges, leading);

  async function run(): Promise<void> {
    // A first look at everything, so that the loops do not begin by failing on each other. Their own rounds report errors.
    await Promise.allSettled([checkCrds(), ...stores.map((store) => health.probe(store))]);
    await keeper.runOnce(context, []).catch(() => undefined);
    await Promise.all(loops.map((loop) => runLoop(loop, engine, leading)));
    await resources.drained();
  }

  return {
    stopped: run(),
    notReady: () =>
      stores.every((store) => unfinishedIn(store)?.size === 0)
        ? undefined
        : (keeper.trouble ?? "the manifests are not yet in force in every store"),
    hasConfirmed: (store) => unfinishedIn(store) !== undefined && !health.isDown(store),
    troubleIn: (store) => tender.troubleIn(store),
    isFailing: (resource) => resources.isFailing(resource),
    keyringTrouble: () => keeper.trouble,
  };
}
