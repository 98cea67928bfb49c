import { startPostgres } from "../support/postgres.ts";
import { startRace } from "./race.ts";

const STORMS = 100;

const server = await startPostgres();
const race = await startRace(server.url);
try {
  for (let storm = 1; storm <= STORMS; storm++) {
    await race.storm();
    if (storm % 10 === 0) console.error(`${storm} of ${STORMS} storms`);
  }
  const counts = await race.tally();
  console.log(JSON.stringify(counts, null, 2));
  if (counts.lost > 0 || counts.midStorm === 0) process.exitCode = 1;
} finally {
  await race.lapse.stop();
  await server.stop();
}
