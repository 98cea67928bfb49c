import type { PgBoss } from "pg-boss";
import { ClockVeto } from "../engine/db/installation.ts";
import { ensureReapQueue, REAP_QUEUE, startJobs } from "../engine/db/jobs.ts";
import type { Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import type { WorkDone } from "../engine/expiry/forecast.ts";
import { Pace } from "../engine/expiry/pace.ts";
import { Reaper } from "../engine/expiry/reaper.ts";
import type { Work } from "../engine/expiry/work.ts";
import { delay, runLoop, Wakeup } from "../engine/runtime/loop.ts";
import { currentTrace, type TraceCarrier, traced } from "../engine/runtime/tracing.ts";
import type { Activity } from "./activity.ts";

export const DETECT_EVERY = 200;
/** A job gives way after this long, so that a storm makes no other policy late. */
const JOB_BUDGET = 400;
/** Work that is found and never fetched for this long may mean that the queue itself is gone. */
const QUEUE_SUSPECT_AFTER = 5000;

const LONG_QUEUE = 100;

/** A job names a policy and nothing of its records, and takes whatever is due when it runs. */
interface ReapJob extends Work {
  slice: number;
  trace: TraceCarrier;
}

function keyOf({ place, policyId, namespace, scan, slice }: Omit<ReapJob, "trace">): string {
  return `${place}/${policyId || namespace}/${scan}/${slice}`;
}

/** Detects due work in one store, queues it, and does it. `done` is added to as it goes, and `onIdle` is told whether any is left. */
export async function runReaping(
  engine: Engine,
  store: Store,
  activity: Activity,
  done: WorkDone,
  signal: AbortSignal,
  onIdle?: (isIdle: boolean) => void,
): Promise<void> {
  const reaper = new Reaper(engine, store);
  const [wakeup, drained] = [new Wakeup(), new Wakeup()];
  const { concurrency } = engine.settings.worker;
  let boss: PgBoss | undefined;
  let queueSeenAt = performance.now();
  /** Jobs that are running, and whether one has ended since work was last looked for. */
  const jobs = { running: new Set<ReapJob>(), ended: false };

  async function enqueue(found: ReapJob[]): Promise<void> {
    const rows = found.map((data) => ({
      data,
      singletonKey: keyOf(data),
      priority: data.slices > 1 ? 0 : 1,
    }));
    await boss?.insert(REAP_QUEUE, rows);
    wakeup.notify();
  }

  async function detect(): Promise<void> {
    jobs.ended = false;
    const found = await reaper.detect();
    onIdle?.(found.length === 0 && jobs.running.size === 0);
    boss ??= await startJobs(store.database, (error) =>
      engine.log.warn({ store: store.name, err: error }, "pg-boss failed"),
    );
    if (found.length > 0 && performance.now() - queueSeenAt > QUEUE_SUSPECT_AFTER) {
      await ensureReapQueue(boss);
      queueSeenAt = performance.now();
    }
    if (found.length === 0) {
      queueSeenAt = performance.now();
      return;
    }
    // While batches take turns, more jobs for one backlog would only wait.
    const { isSlowed } = Pace.of(store);
    const running = new Set(isSlowed ? jobs.running.values().map(keyOf) : []);
    const wanted = found
      .flatMap((work) => Array.from({ length: isSlowed ? 1 : work.slices }, (_, slice) => ({ ...work, slice })))
      .filter((job) => !(job.slices > 1 && running.has(keyOf(job))));
    if (wanted.length === 0) return;
    await traced("detect", { "lapse.store": store.name }, () => {
      const trace = currentTrace();
      return enqueue(wanted.map((job) => ({ ...job, trace })));
    });
    // A long queue takes a while to work through, and filling it again meanwhile would only add to that.
    if (found.length > LONG_QUEUE) await drained.wait(found.length, signal);
  }

  // pg-boss's own workers sleep half a second between jobs, which alone would be half the lag target.
  async function execute(): Promise<boolean> {
    const [job] = (await boss?.fetch<ReapJob>(REAP_QUEUE)) ?? [];
    if (!job) {
      if (jobs.ended && jobs.running.size === 0) {
        drained.notify();
        if (onIdle) activity.lookNow();
      }
      return false;
    }
    jobs.running.add(job.data);
    const startedAt = performance.now();
    queueSeenAt = startedAt;
    try {
      const { end, records } = await traced(
        "job",
        { "lapse.store": store.name },
        () => reaper.run({ ...job.data, budget: JOB_BUDGET }),
        job.data.trace,
      );
      jobs.ended ||= end === "done";
      done.records += records;
      done.busyMilliseconds += (performance.now() - startedAt) / concurrency;
      if (end === "yielded" && (job.data.slice === 0 || !Pace.of(store).isSlowed)) await enqueue([job.data]);
      if (end === "busy") {
        done.refusedBatches++;
        await delay(DETECT_EVERY / 4, signal);
      }
    } catch (error) {
      // This worker can do no job, so it backs off and leaves them to the others.
      if (error instanceof ClockVeto) throw error;
      // One policy's failure must not slow this loop for the others. The detector will find the work again.
      engine.metrics.count("lapse_loop_failures_total", { loop: "job" });
      engine.log.warn({ store: store.name, tenant: job.data.namespace, err: error }, "a batch failed");
    } finally {
      jobs.running.delete(job.data);
      await boss?.deleteJob(REAP_QUEUE, job.id);
    }
    return true;
  }

  await Promise.all([
    runLoop(activity.gated({ name: "detect", every: DETECT_EVERY, runOnce: detect }), engine, signal),
    ...Array.from({ length: concurrency }, () =>
      runLoop({ name: "reap", every: 10_000, wakeup, runOnce: execute }, engine, signal),
    ),
  ]);
  await boss?.stop({ close: false, graceful: false });
}
