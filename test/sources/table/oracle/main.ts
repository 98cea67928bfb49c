import { sabotageThisProcess } from "../../../chaos/sabotage.ts";
import { startPostgres } from "../../../support/postgres.ts";

await sabotageThisProcess();
const { openOracle } = await import("./oracle.ts");
const [first = 1, count = 200] = process.argv.slice(2).map(Number);
const server = await startPostgres();
const oracle = await openOracle(server.url);
const disagreed: number[] = [];
try {
  for (let seed = first; seed < first + count; seed++) {
    await oracle.agree(seed).catch((error) => {
      disagreed.push(seed);
      console.error(count === 1 ? error.message : `Seed ${seed}: ${error.message.split("\n")[0]}`);
    });
  }
  console.log(JSON.stringify({ ...oracle.tally, disagreed }, null, 2));
} finally {
  await oracle.close();
  await server.stop();
}
process.exitCode = disagreed.length > 0 ? 1 : 0;
