// A steady flow for MINUTES, with one transaction held open from a quarter of the way until half-way.
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { table } from "../../cli/output.ts";
import { startRig } from "./rig.ts";
import { seedMessages } from "./seed.ts";

const MINUTES = Number(process.env.MINUTES ?? 30);
const PER_SECOND = 500;
const LIFETIME = 30_000;
/** Between the last two sixths of the run. A table that vacuum does not keep up with grows by a fifth in that time. */
const GROWTH_ALLOWED = 1.1;

const rig = await startRig({ settings: { syncHorizon: "2m" } });
const bystander = new pg.Client(rig.lapse.storeUrl());
await bystander.connect();

async function sample() {
  const { rows } = await rig.store.query(
    `SELECT (SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relnamespace = 'lapse_jobs'::regnamespace AND relkind = 'r')::float8 / 1024 AS jobs,
            pg_total_relation_size('lapse.sync_log')::float8 / 1024 AS "syncLog", pg_relation_size('lapse.messages_schedule')::float8 / 1024 AS "deadlineIndex"`,
  );
  return rows[0];
}

const lagNow = () =>
  rig.lapse.engine.metrics.readings().find(({ name }) => name === "lapse_oldest_overdue_seconds")?.value ?? Number.NaN;
const samples = [];
const startedAt = Date.now();
let open = false;
let worstLag = 0;
for (let second = 1; second <= MINUTES * 60; second++) {
  await sleep(Math.max(0, startedAt + second * 1000 - Date.now()));
  await seedMessages(rig, { count: PER_SECOND, dueAt: Date.now() + LIFETIME, spread: 1000 });
  if (second > 5) worstLag = Math.max(worstLag, lagNow());
  if (second % (MINUTES * 5) === 0) {
    samples.push({ minute: second / 60, open, worstLag, ...(await sample()) });
    worstLag = 0;
  }
  if (second === MINUTES * 15 || second === MINUTES * 30) {
    open = !open;
    await bystander.query(open ? "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()" : "COMMIT");
  }
}
await bystander.end();
const peak = rig.workerPeakMiB();
await rig.stop();

const rows = samples.map(({ minute, open, worstLag, jobs, syncLog, deadlineIndex }) => [
  String(minute),
  open ? "open" : "",
  worstLag.toFixed(2),
  jobs,
  syncLog,
  deadlineIndex,
]);
console.log(
  table([
    ["MINUTE", "LONG TRANSACTION", "WORST LAG (S)", "PG-BOSS (KIB)", "SYNC LOG (KIB)", "DEADLINE INDEX (KIB)"],
    ...rows,
  ]).join("\n"),
);
const [earlier, last] = [samples.at(-3), samples.at(-1)];
const faults = [
  ...["jobs", "syncLog", "deadlineIndex"]
    .filter((part) => last[part] > earlier[part] * GROWTH_ALLOWED)
    .map((part) => `${part} is still growing.`),
  ...(last.worstLag <= rig.lapse.engine.settings.lagObjective / 1000 ? [] : ["Lag has not recovered."]),
];
console.log(
  `The worker's peak was ${Math.round(peak)} MiB. ${faults.join(" ") || "Lag has recovered, and nothing is still growing."}`,
);
process.exitCode = faults.length > 0 ? 1 : 0;
