import { once } from "node:events";
import { sealAudit } from "../../engine/audit/seal.ts";
import { storeState } from "../../engine/db/state.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import { type ErasureReport, reportErasuresSince } from "../../engine/erasures/report.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { diagnose } from "../../engine/reports/diagnosis/diagnose.ts";
import type { Problem } from "../../engine/reports/diagnosis/problem.ts";
import { noteFiled } from "../../engine/reports/filed.ts";
import { followProgress, type PolicyProgress, type Progress } from "../../engine/reports/progress.ts";
import type { StoreReport } from "../../engine/reports/status.ts";
import { SECOND } from "../../engine/rules/duration.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import { delay, orAfter } from "../../engine/runtime/loop.ts";
import type { Instance } from "../../operator/folder/instance.ts";
import type { LocalCluster } from "../../operator/folder/localCluster.ts";
import { filedOf } from "../../operator/runtime/filed.ts";
import { keepCheckpoint } from "../../operator/stores/checkpoints.ts";
import { count, type OutputOptions, print } from "../output.ts";
import { finishStore } from "./finishStore.ts";
import { type StoreOutcome, summarise, summaryAsText } from "./summary.ts";
import { whileAllowed } from "./whileAllowed.ts";

/** A store that fails for this long is left to the next run. A run that waited would keep the locks from every later one. */
const TROUBLE_PATIENCE = 3 * SECOND;
const TURNS = 5;
const ANOTHER_COPY =
  "Another instance of `lapse run` is applying its rules to this store. Wait for it to end, or stop it.";
const WORK_LEFT = "The run ended with copies still to judge, or records still to destroy. The next run goes on.";

export interface Ending {
  isGood: boolean;
  problems: Problem[];
  reports: StoreReport[];
}

/** Waits for the rules, destroys what is due, and prints what each policy did. One store's trouble holds up no other. */
export async function runOnce(
  engine: Engine,
  instance: Instance,
  cluster: LocalCluster,
  options: OutputOptions & { maxDuration?: number },
  stopping: AbortSignal,
): Promise<Ending> {
  const signal = orAfter(stopping, options.maxDuration ?? Infinity);
  const stores = [...engine.stores.values()];
  const lookEvery = process.stderr.isTTY ? SECOND : 15 * SECOND;
  const progress = new Map<Store, Progress>();
  const allPolicies = (): PolicyProgress[] => [...progress.values()].flatMap(({ policies }) => policies);
  const erasures = new Map<Store, ErasureReport[]>();

  async function runIn(store: Store): Promise<Omit<StoreOutcome, "name"> | undefined> {
    await untilApplied(instance, store, signal);
    if (instance.follows(store)) return { outcome: "OtherCopy", message: ANOTHER_COPY };
    if (!instance.mayWork(store))
      return (
        troubleIn(instance, store) ?? { outcome: "NotApplied", message: "The run ended before its rules were applied." }
      );
    const next = await followProgress(engine, store);
    const look = async (): Promise<PolicyProgress[]> => {
      const latest = await next();
      progress.set(store, latest);
      showProgress(progressInWords(allPolicies()));
      return latest.policies;
    };
    const openErasures = async (): Promise<ErasureReport[]> => {
      const open = await openErasuresIn(engine, instance, store);
      erasures.set(store, open);
      return open;
    };
    let isDone = false;
    // A busy store may miss one check, which is no reason to leave its backlog.
    for (let turn = 0; turn < TURNS && !isDone && instance.mayWork(store) && (turn === 0 || !signal.aborted); turn++) {
      isDone = await whileAllowed(engine, instance, store, signal, (engine, allowed) =>
        finishStore({ engine, store, signal: allowed, openErasures, look, lookEvery }),
      );
      if (!isDone) await untilApplied(instance, store, signal);
    }
    // One step, so that a run that was cut short still signs what it destroyed.
    await sealAudit(engine, store);
    await keepCheckpoint({ engine, cluster }, store);
    const { report } = progress.get(store) ?? {};
    if (report) report.state.hasAuditGap = (await storeState(store.database)).hasAuditGap;
    return troubleIn(instance, store) ?? (isDone ? undefined : { outcome: "Unfinished", message: WORK_LEFT });
  }

  try {
    showProgress("Applying the manifests");
    const outcomes = await Promise.all(
      stores.map(async (store) => {
        const outcome = await runIn(store).catch((error) => ({ outcome: "Failed", message: causeOf(error) }));
        return outcome ? [{ name: store.name, ...outcome }] : [];
      }),
    );
    if (progress.size === 0 && instance.role === "follower") throw new Refusal("unavailable", ANOTHER_COPY);
    if (progress.size === 0 && stopping.aborted)
      throw new Refusal("unavailable", `The run ended before it began: ${instance.notReady()}`);
    const open = new Map([...erasures.values()].flat().map((each) => [`${each.namespace}/${each.name}`, each]));
    if (!signal.aborted) await Promise.race([instance.refresh(), once(signal, "abort")]);
    const filed = filedOf(cluster.all());
    const led = stores.filter((store) => instance.leads(store));
    await Promise.allSettled(led.map((store) => noteFiled(store, filed)));
    const problems = diagnose({
      now: engine.clock(),
      lagObjective: engine.settings.lagObjective,
      stores: stores.map((store) => ({
        name: store.name,
        error: instance.troubleIn(store),
        report: progress.get(store)?.report,
      })),
      filed,
      erasures: [...open.values()],
    });
    const summary = summarise(cluster.all(), allPolicies(), problems, outcomes.flat());
    showProgress("");
    print(options, summary, summaryAsText);
    if (!summary.ok) process.exitCode = 1;
    return {
      isGood: summary.ok,
      problems: summary.problems,
      reports: [...progress.values()].map(({ report }) => report),
    };
  } finally {
    showProgress("");
  }
}

function troubleIn(instance: Instance, store: Store): Omit<StoreOutcome, "name"> | undefined {
  const message = instance.troubleIn(store);
  return message === undefined ? undefined : { outcome: "Failed", message };
}

async function untilApplied(instance: Instance, store: Store, signal: AbortSignal): Promise<void> {
  let wellAt = performance.now();
  while (!instance.mayWork(store) && !signal.aborted && performance.now() - wellAt < TROUBLE_PATIENCE) {
    await delay(20, signal);
    if (!instance.troubleIn(store)) wellAt = performance.now();
  }
}

/** With every store at hand it completes those that have left nothing, since the operator will not be there to. */
async function openErasuresIn(engine: Engine, instance: Instance, store: Store): Promise<ErasureReport[]> {
  const stores = [...engine.stores.values()];
  const alone = (): Promise<ErasureReport[]> => reportErasuresSince(engine, [store]);
  const reports = await (stores.every((each) => instance.mayWork(each))
    ? reportErasuresSince(engine, stores, { completing: true }).catch(alone)
    : alone());
  return reports.filter(({ state }) => state === "open" || state === "reappeared");
}

function progressInWords(policies: readonly PolicyProgress[]): string {
  const sum = (field: "destroyed" | "archived" | "due"): string =>
    count(policies.reduce((total, each) => total + each[field], 0));
  const ended = policies.filter(({ finished, obstacle }) => finished || obstacle).length;
  const archived = policies.some((each) => each.archived > 0) ? `${sum("archived")} archived, ` : "";
  return `${sum("destroyed")} destroyed, ${archived}${sum("due")} due, ${ended} of ${policies.length} policies done`;
}

/** One line that rewrites itself, on a terminal only. */
function showProgress(text: string): void {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${text.slice(0, (process.stderr.columns || 80) - 1)}`);
}
