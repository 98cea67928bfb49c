// Usage: node test/bench/main.ts [SUITE...]. Each suite gets a fresh Postgres, and measures its baselines on it.
// PROFILE=1 also lists the statements that took longest, and PLOT=1 redraws the storm in the manual.

import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { cpus, totalmem } from "node:os";
import { join } from "node:path";
import { table } from "../../cli/output.ts";
import { ROOT } from "../support/processes.ts";
import { benchArchive } from "./archive.ts";
import { benchArchiveTable } from "./archiveTable.ts";
import { benchConsole } from "./console.ts";
import { startServer } from "./cron.ts";
import { benchDefaultRun, benchUnderLoad, PG_CRON } from "./defaults.ts";
import { benchExplain } from "./explain.ts";
import { benchHolds } from "./holds.ts";
import { benchIdle } from "./idle.ts";
import { benchManyHolds } from "./manyHolds.ts";
import { benchIdleRun, benchSchemas } from "./manyTables.ts";
import { benchMessages } from "./messages.ts";
import { benchPartitions, MANY_LOCKS } from "./partitions.ts";
import { benchPeople } from "./people.ts";
import { benchProtect } from "./protect.ts";
import { type Figures, median, type Rig, ROUNDS, SCALE, seconds, startRig } from "./rig.ts";
import { benchSends } from "./sends.ts";
import { benchStorm } from "./storm.ts";
import { benchTableRules } from "./tableRules.ts";
import { benchTables } from "./tables.ts";

const SUITES = {
  sends: benchSends,
  tables: benchTables,
  rules: benchTableRules,
  "archive-table": benchArchiveTable,
  protect: benchProtect,
  people: benchPeople,
  messages: benchMessages,
  storm: benchStorm,
  idle: benchIdle,
  "many-holds": benchManyHolds,
  explain: benchExplain,
  holds: benchHolds,
  console: benchConsole,
};
/** These run the built program as a user does, on a server with these settings. */
const RUN_SUITES = {
  "default-run": [benchDefaultRun],
  "under-load": [benchUnderLoad, PG_CRON],
  archive: [benchArchive],
  "idle-run": [benchIdleRun],
  schemas: [benchSchemas],
  partitions: [benchPartitions, MANY_LOCKS],
} as const;
const USUAL = [
  ...Object.keys(RUN_SUITES),
  "sends",
  "tables",
  "rules",
  "archive-table",
  "protect",
  "people",
  "messages",
  "idle",
  "many-holds",
  "explain",
  "storm",
];

const TARGETS: Record<string, ["≥" | "≤", number]> = {
  sendVsBareInsert: ["≥", 0.5],
  tableVsCronLoop: ["≥", 1],
  defaultRunVsCronLoop: ["≥", 0.7],
  appP99Ratio: ["≤", 1.5],
  appDrainRowsPerSecond: ["≥", 50_000],
  idleRunTenTimesRatio: ["≤", 3],
  idleRunVsValidate: ["≤", 4],
  schemasTenTimesRatio: ["≤", 10],
  schemasPeakRssMiB: ["≤", 250],
  dropVsPartman: ["≥", 0.5],
  conditionVsPlain: ["≥", 0.8],
  archiveVsUndo: ["≥", 0.5],
  archiveMemoryTenTimesRatio: ["≤", 1.2],
  undoVsPlain: ["≥", 0.5],
  archiveTableVsLoop: ["≥", 0.7],
  scanMemoryTenTimesRatio: ["≤", 1.2],
  protectedUpdateRatio: ["≤", 1.15],
  protectedDeleteRatio: ["≤", 1.15],
  heldBulkUpdateSubtransactions: ["≤", 1],
  oneErasureSeconds: ["≤", 5],
  erasuresTenTimesRatio: ["≤", 15],
  erasureAtTenTimesRowsRatio: ["≤", 1.5],
  exportMemoryTenTimesRatio: ["≤", 1.2],
  messagesVsJobPerMessage: ["≥", 35],
  messagesVsBareSql: ["≥", 0.2],
  reapVsSend: ["≥", 5],
  idleStatementsPerSecond: ["≤", 20],
  idleLagSeconds: ["≤", 1],
  holdsTenTimesRatio: ["≤", 12],
  thousandHoldsPeakRssMiB: ["≤", 250],
  explainTenTimesRatio: ["≤", 2],
  lagP99Seconds: ["≤", 1],
  sendP99StormRatio: ["≤", 2],
  quietTenantLagP99Seconds: ["≤", 2],
  costAtTenTimesLive: ["≤", 1.3],
  workerPeakRssMiB: ["≤", 200],
  rateWithManyHolds: ["≥", 0.8],
  consoleSlowestPageSeconds: ["≤", 1],
  lookUpInOnePolicySeconds: ["≤", 1],
  lookUpInEveryPolicySeconds: ["≤", 1],
};

async function printStatements({ admin }: Pick<Rig, "admin">) {
  await admin("CREATE EXTENSION IF NOT EXISTS pg_stat_statements");
  const top = await admin(
    "SELECT total_exec_time + total_plan_time AS ms, calls::int, rows::float8, query FROM pg_stat_statements ORDER BY 1 DESC LIMIT 20",
  );
  const lines = top.map(({ ms, calls, rows, query }) => [ms, calls, rows, query.replace(/\s+/g, " ").slice(0, 90)]);
  console.error(table([["MS", "CALLS", "ROWS", "STATEMENT"], ...lines]).join("\n"));
}

const chosen = process.argv.length > 2 ? process.argv.slice(2) : USUAL;
const figures: Figures = {};
const peaks: number[] = [];

async function withWorker(name: string) {
  const rig = await startRig(
    {},
    name === "idle" || process.env.PROFILE ? { shared_preload_libraries: "pg_stat_statements" } : {},
  );
  try {
    Object.assign(figures, await SUITES[name](rig));
    if (process.env.PROFILE) await printStatements(rig);
    peaks.push(rig.workerPeakMiB());
  } finally {
    await rig.stop();
  }
}

async function asUser(name: string) {
  const [suite, settings] = RUN_SUITES[name];
  const server = await startServer(settings);
  try {
    Object.assign(figures, await suite(server));
    if (process.env.PROFILE) await printStatements(server);
  } finally {
    await server.stop();
    rmSync(server.folder, { recursive: true });
  }
}

for (const name of chosen) {
  const took = await seconds(() => (name in RUN_SUITES ? asUser(name) : withWorker(name)));
  console.error(`${name}: ${Math.round(took)} s`);
}
if (peaks.length > 0) figures.workerPeakRssMiB = [Math.max(...peaks)];
if (figures.messagesPerSecond && figures.sendsPerSecond)
  figures.reapVsSend = figures.messagesPerSecond.map((rate) => rate / median(figures.sendsPerSecond));

const rounded = (value: number) => Number(value.toPrecision(3));
const shown = (value: number) => rounded(value).toLocaleString("en", { maximumFractionDigits: 4 });
const keys = [...new Set([...Object.keys(TARGETS), ...Object.keys(figures)])].filter((key) => figures[key]);
const rows = keys.map((key) => {
  const [middle, [direction, bound] = []] = [median(figures[key]), TARGETS[key]];
  const outcome = direction
    ? `${direction} ${bound}: ${(direction === "≥" ? middle >= bound : middle <= bound) ? "met" : "MISSED"}`
    : "";
  return [
    key,
    shown(middle),
    figures[key].length > 1 ? `${shown(Math.min(...figures[key]))} to ${shown(Math.max(...figures[key]))}` : "",
    outcome,
  ];
});
console.log(
  `${cpus().length} cores (${cpus()[0].model}), ${Math.round(totalmem() / 2 ** 30)} GiB, scale ${SCALE}, ${ROUNDS} rounds\n`,
);
console.log(table([["FIGURE", "MEDIAN", "SPREAD", "TARGET"], ...rows]).join("\n"));
// Suites can be run one at a time, so the others' figures stay.
const file = join(ROOT, "bench.json");
const earlier = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : {};
const medians = Object.fromEntries(keys.map((key) => [key, rounded(median(figures[key]))]));
writeFileSync(file, `${JSON.stringify({ ...earlier, ...medians }, null, 2)}\n`);
