// SEED picks the set-up, the load and the faults. SETUP and FAULTS=a,b+c name them instead, and WITHOUT takes a safeguard
// out of Lapse.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratchFolder } from "../support/processes.ts";
import { faultNames } from "./faults.ts";
import { runRound, seededPlan } from "./round.ts";
import { sabotageNamed } from "./sabotage.ts";
import { SETUPS } from "./world.ts";

const FAULT_MILLISECONDS = 60_000;

const seed = Number(process.env.SEED || 1);
if (!Number.isSafeInteger(seed)) throw new Error("SEED must be a whole number.");
const setup = SETUPS.find((name) => name === (process.env.SETUP || SETUPS.at(seed % SETUPS.length)));
if (!setup) throw new Error(`SETUP must be one of: ${SETUPS.join(", ")}.`);
const options = { setup };
const faults = faultNames(options);
const named = process.env.FAULTS?.split(",").map((group) => group.split("+").map((name) => name.trim()));
if (named?.flat().some((name) => !faults.includes(name))) throw new Error(`The faults are: ${faults.join(", ")}.`);
const seconds = (milliseconds: number) => `${(milliseconds / 1000).toFixed(1)} s`;

const { breaches, slowestRecovery, destroyed, keptByHolds, met, history, ledger, evidence } = await runRound({
  seed,
  ...options,
  plan: named ?? seededPlan(seed, faults, FAULT_MILLISECONDS),
  sabotage: process.env.WITHOUT ? sabotageNamed(process.env.WITHOUT) : undefined,
  onRecovered: (struck, lasted, caughtUpIn, last) =>
    console.log(
      `${struck.join(" + ").padEnd(40)} for ${seconds(lasted)}, caught up in ${seconds(caughtUpIn)} (${last} last)`,
    ),
});

const gone = Object.entries(destroyed).map(([source, cases]) => `${cases.length} ${source}`);
console.log(`\nSeed ${seed}, ${setup}: ${history.records.length} records. Destroyed: ${gone.join(", ")}.`);
console.log(`${history.holds.length} holds kept ${keptByHolds} past their deadline.`);
console.log(
  `${Object.entries(met)
    .map(([what, times]) => `${times} ${what}`)
    .join(", ")}.`,
);
console.log(`Lag was within its objective ${seconds(slowestRecovery)} after a fault's end, at the latest.\n`);
for (const [breach, found] of Object.entries(breaches)) console.log(`${breach.padEnd(28)} ${found.length}`);
if (Object.values(breaches).some((found) => found.length > 0)) {
  const folder = scratchFolder(`chaos-seed-${seed}`);
  writeFileSync(
    join(folder, "breaches.json"),
    JSON.stringify(
      { faults: history.faults, lost: history.lost, breaches, ledger: { ...ledger, rows: undefined } },
      null,
      2,
    ),
  );
  writeFileSync(join(folder, "logs.txt"), evidence.written);
  console.log(`\nEach breach, and the logs, are in ${folder}`);
  process.exitCode = 1;
}
