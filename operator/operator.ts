import type { Governor } from "../engine/db/governor.sql.ts";
import type { Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import { SAMPLE_WIDTH, type StoreLoad } from "../engine/expiry/forecast.ts";
import { Reaper } from "../engine/expiry/reaper.ts";
import { problemGauges } from "../engine/reports/diagnosis/gauges.ts";
import { reportOn, type StoreReport } from "../engine/reports/status.ts";
import type { Resource } from "../engine/rules/resource.ts";
import { type Loop, runLoop, tryEach, Wakeup } from "../engine/runtime/loop.ts";
import { type Reading, reading } from "../engine/runtime/metrics.ts";
import { DUTIES, PERIODS, type Periods } from "../engine/runtime/periods.ts";
import type { Cluster } from "./runtime/cluster.ts";
import { UnplacedRules } from "./runtime/placing/unplaced.ts";
import { Resources } from "./runtime/resources.ts";
import { keepCheckpoint } from "./stores/checkpoints.ts";
import { filedLoop, problemsNow } from "./stores/diagnosis.ts";
import { healthGauges, reportGauges } from "./stores/gauges.ts";
import { StoreHealth } from "./stores/health.ts";
import { KeyringKeeper } from "./stores/keyringKeeper.ts";
import { StoreTender } from "./stores/tender.ts";

export interface OperatorOptions {
  /** Given each store's load every few seconds. Undefined for one that could not be read. */
  onLoads?(loads: ReadonlyMap<string, StoreLoad | undefined>): Promise<void>;
  periods?: Partial<Periods>;
  /** A store that the other kind of governor has is passed over, as if it were down. */
  governor?: Governor;
  /** A store for which this gives a reason is passed over too. */
  whyNotLed?(store: Store): string | undefined;
  /** The rules that an earlier term in this process could not place. */
  unplaced?: UnplacedRules;
  /** Whether a first keyring may be made while a store does not answer. */
  isNew?: boolean;
  badFiles?(): string[];
  /** The term lasts for one run, which counts the backlog for itself. */
  isBrief?: boolean | undefined;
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
  refresh(): Promise<void>;
}

/** Runs one term as leader: until `leading` aborts. */
export function startOperator(
  installation: Engine,
  cluster: Cluster,
  leading: AbortSignal,
  options: OperatorOptions = {},
): Operator {
  const duty = DUTIES.measure;
  const keeper = new KeyringKeeper(!options.isNew);
  // The operator reads the keyring where it keeps it, not from a mounted file that lags behind.
  const engine: Engine = { ...installation, keyring: () => keeper.current() };
  const health = new StoreHealth(engine, options.governor, options.whyNotLed);
  const periods = { ...PERIODS, ...options.periods };
  const stores = [...engine.stores.values()];
  const reports = new Map<Store, StoreReport>();
  const resources = new Resources({
    engine,
    cluster,
    health,
    leading,
    periods,
    unplaced: options.unplaced ?? new UnplacedRules(),
    missingCrdFields: [],
    surveyWakeup: new Wakeup(),
    erasures: new Map(),
    keyringTrouble: () => keeper.trouble,
    badFiles: options.badFiles ?? (() => []),
    reports: () => new Map([...reports].filter(([store]) => !health.isDown(store))),
  });
  const { context } = resources;
  const controllers = [...resources.controllers.values()];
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

  const loads = (): Map<string, StoreLoad | undefined> =>
    new Map(stores.map((store) => [store.name, context.reports().get(store)?.load]));
  const survey = (): Promise<void> => tryEach(controllers, (controller) => controller.survey?.());
  const keepKeyring = (): Promise<void> => keeper.runOnce(context);
  const tend = (store: Store): Promise<unknown> => (crdsChecked ? tender.tend(store) : health.probe(store));
  async function checkpoint(store: Store): Promise<void> {
    if (context.hasConfirmed(store)) await keepCheckpoint(context, store);
  }

  const loops: Loop[] = [
    { name: "keyring", every: periods.keyring, wakeup: keyringWakeup, runOnce: keepKeyring },
    { name: "crds", every: periods.list, runOnce: checkCrds },
    { name: "list", every: periods.list, runOnce: async () => void (crdsChecked && (await resources.relist())) },
    { name: "survey", every: periods.survey, duty, wakeup: context.surveyWakeup, runOnce: survey },
    { name: "scale", every: periods.measure, runOnce: async () => options.onLoads?.(loads()) },
    ...controllers.flatMap((controller) => controller.loops ?? []),
    ...stores.flatMap((store): Loop[] => [
      { name: "confirm", every: periods.confirm, runOnce: () => tend(store) },
      { name: "guard", every: periods.guard, runOnce: () => context.unplaced.guard(context, store) },
      ...(options.isBrief ? [] : [{ name: "measure", every: periods.measure, duty, runOnce: () => measure(store) }]),
      { name: "checkpoint", every: periods.checkpoint, runOnce: () => checkpoint(store) },
      filedLoop(context, store),
    ]),
  ];

  const gauges = (): Reading[] => [
    reading("lapse_lag_objective_seconds", {}, engine.settings.lagObjective / 1000),
    reading("lapse_last_list_age_seconds", {}, (performance.now() - resources.listedAt) / 1000),
    reading("lapse_crds_current", {}, context.missingCrdFields.length === 0),
    reading("lapse_keyring_ok", {}, keeper.trouble === undefined),
    ...problemGauges(problemsNow(context)),
    ...healthGauges(context),
    ...controllers.flatMap((controller) => controller.gauges()),
    ...[...context.reports().values()].flatMap(reportGauges),
  ];
  engine.metrics.report(gauges, leading);

  async function run(): Promise<void> {
    // The loops depend on each other's first results, so those come first. The loops report any errors.
    await Promise.allSettled([checkCrds(), ...stores.map((store) => health.probe(store))]);
    await keeper.runOnce(context).catch(() => undefined);
    await Promise.all(loops.map((loop) => runLoop(loop, engine, leading)));
    await resources.drained();
  }

  return {
    stopped: run(),
    notReady: () =>
      stores.every((store) => resources.confirmerOf(store).unfinished?.size === 0)
        ? undefined
        : (keeper.trouble ?? "the manifests are not yet in force in every store"),
    hasConfirmed: (store) => context.hasConfirmed(store) && !health.isDown(store),
    troubleIn: (store) => tender.troubleIn(store),
    refresh: () => tryEach(controllers, (controller) => controller.refresh?.()),
    isFailing: (resource) => resources.isFailing(resource),
    keyringTrouble: () => keeper.trouble,
  };
}
