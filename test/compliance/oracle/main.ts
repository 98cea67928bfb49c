import { startPostgres } from "../../support/postgres.ts";
import { quicken } from "../../support/quickPeriods.ts";
import { AT_ONCE, openOracle } from "./oracle.ts";

quicken();
const [first = 1, count = 50] = process.argv.slice(2).map(Number);
const seeds = Array.from({ length: count }, (_, index) => first + index);
const server = await startPostgres();
const oracle = await openOracle(server.url);
const disagreed: number[] = [];
const startedAt = performance.now();
try {
  while (seeds.length > 0) {
    for (const { seed, problem, script } of await oracle.disagreements(seeds.splice(0, AT_ONCE))) {
      disagreed.push(seed);
      console.error(`Seed ${seed}: ${problem}\n${script}\n`);
    }
  }
  const secondsPerSeed = Number(((performance.now() - startedAt) / 1000 / count).toFixed(2));
  console.log(JSON.stringify({ ...oracle.tally, secondsPerSeed, disagreed }, null, 2));
} finally {
  await oracle.close();
  await server.stop();
}
process.exitCode = disagreed.length > 0 ? 1 : 0;
