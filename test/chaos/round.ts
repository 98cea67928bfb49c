import { setTimeout as sleep } from "node:timers/promises";
import { dice } from "../support/dice.ts";
import { query } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
import { check, RECOVERY_ALLOWED } from "./checker/check.ts";
import { boundsOf } from "./checker/deadlines.ts";
import type { History } from "./checker/history.ts";
import { checkLedger } from "./checker/ledger.ts";
import { sleepUntil } from "./client.ts";
import { gatherEvidence, listBlobs, scrapeMetrics } from "./evidence.ts";
import { FAULTS, roll } from "./faults.ts";
import { install, ROW_AGE } from "./install.ts";
import { gatherLedgerEvidence } from "./ledger/evidence.ts";
import { startLedger } from "./ledger/load.ts";
import { type Load, startLoad } from "./load.ts";
import { startVault } from "./vault.ts";
import { startWorld, type World, type WorldOptions } from "./world.ts";

export interface Round extends WorldOptions {
  seed: number;
  /** The faults, in groups that strike together. */
  plan: Iterable<string[]>;
  /** Leaves out the tenant whose rules change, which doubles the load, and the one with archives. */
  withoutLedger?: boolean;
  onRecovered?(faults: string[], lasted: number, caughtUpIn: number, last: string): void;
}

/** The faults in the seed's order, two at a time where they can be, for about this long. */
export function* seededPlan(seed: number, faults: string[], milliseconds: number) {
  const { shuffled, chance } = dice(seed, "plan");
  const names = shuffled(faults);
  for (const deadline = Date.now() + milliseconds; names.length > 0 && Date.now() < deadline; ) {
    const first = names.shift();
    const partner = names.findIndex((name) => !FAULTS[name].takes.some((part) => FAULTS[first].takes.includes(part)));
    yield partner >= 0 && chance(0.7) ? [first, ...names.splice(partner, 1)] : [first];
  }
}

/** Waits until nothing that is due by now is left, and returns what was last. It only paces the run: the checker judges lateness by itself. */
async function catchUp(world: World, isAtEnd = false) {
  const backlog = `SELECT 'messages' AS what FROM lapse.messages WHERE lane <> 'held' AND due_at <= $1
    UNION ALL SELECT 'external ids' FROM lapse.externals WHERE lane <> 'held' AND due_at <= $1
    UNION ALL SELECT debt FROM lapse.tombstones WHERE owed_since <= $1
    UNION ALL SELECT 'a review' FROM lapse.reviews WHERE ${isAtEnd} OR advanced_at <= $1
    UNION ALL SELECT 'rows' FROM event WHERE at < $1::timestamptz - interval '${ROW_AGE} ms'
      AND NOT EXISTS (SELECT FROM lapse.holds WHERE coalesce(released_at > $1, true) AND scope->'accounts' ? owner)
    LIMIT 1`;
  const now = new Date();
  let last = "nothing";
  async function isClear() {
    const [left] = await query(world.storeUrl(), backlog, [now]);
    last = left?.what ?? last;
    return !left;
  }
  await eventually(isClear, RECOVERY_ALLOWED + 5000, 400).catch(() => undefined);
  return last;
}

/** Lets the load end, releases its last hold, and waits for what is then due. */
async function windDown(world: World, history: History, load: Load) {
  await load.finish();
  const blobsWhileHeld = await listBlobs(world);
  await load.releaseLast();
  const deadlines = history.records.map((record) => boundsOf(record, history.lost).latest);
  await sleepUntil(Math.max(...deadlines.filter((deadline) => deadline < Date.now() + 2 * ROW_AGE)) + 10);
  const at = Date.now();
  await catchUp(world, true);
  return { at, blobsWhileHeld };
}

export async function runRound({ seed, plan, withoutLedger, onRecovered, ...options }: Round) {
  const stops: (() => unknown)[] = [];
  async function stopAll() {
    for (const stop of stops.splice(0)) await stop();
  }
  const interrupt = () => stopAll().finally(() => process.exit(1));
  process.once("SIGINT", interrupt).once("SIGTERM", interrupt);
  try {
    const world = await startWorld((stop) => stops.unshift(stop), options);
    await install(world);
    const history: History = { records: [], holds: [], faults: [], lost: world.lost };
    const load = await startLoad(world, history, seed);
    stops.unshift(load.abandon, () => void load.application.end());
    if (world.runsRelease) {
      const from = await sleep(3000).then(Date.now);
      await roll(world);
      history.faults.push({ name: "upgrade", from, until: Date.now() });
    }
    const ledger = withoutLedger ? undefined : await startLedger(world, load.application, seed);
    stops.unshift(() => ledger?.abandon());
    const vault = withoutLedger ? undefined : await startVault(world);
    await sleep(3000);
    for (const names of plan) {
      const from = Date.now();
      const stream = (name: string) => dice(seed, `${name} ${history.faults.length}`);
      await Promise.all(names.map((name) => FAULTS[name].run({ world, load, dice: stream(name) })));
      const until = Date.now();
      history.faults.push({ name: names.join(" + "), from, until });
      const last = await catchUp(world);
      onRecovered?.(names, until - from, Date.now() - until, last);
    }
    const [{ at, blobsWhileHeld }] = await Promise.all([
      windDown(world, history, load),
      ledger?.finish(RECOVERY_ALLOWED),
      vault?.finish(RECOVERY_ALLOWED),
    ]);

    const died = [...world.members].find(({ child }) => child.exitCode !== null || child.signalCode !== null);
    if (died) throw new Error(`A ${died.role} ended by itself:\n${died.output().slice(-4000)}`);
    const metrics = await scrapeMetrics(world);
    await Promise.all([...world.members].map((member) => member.stop()));
    const evidence = await gatherEvidence(world, at, blobsWhileHeld, metrics);
    const { report, ...checked } = check(history, evidence);
    const met = ledger && checkLedger(ledger.history, await gatherLedgerEvidence(world, ledger, evidence), report);
    const archived = await vault?.check(report, world.folder);
    const reads = history.records.flatMap((record) => (record.source === "messages" ? record.reads : []));
    const shown = reads.filter(({ onDevice }) => onDevice).length;
    return {
      ...checked,
      met: { ...met, ...archived, "showings on devices": shown },
      history,
      ledger: ledger?.history,
      evidence,
    };
  } finally {
    process.off("SIGINT", interrupt).off("SIGTERM", interrupt);
    await stopAll();
  }
}
