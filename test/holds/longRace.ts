// Usage: node test/holds/longRace.ts [messages] [erasures] [table]. WITHOUT=veto takes that out of the last.
import { startPostgres } from "../support/postgres.ts";
import { raceErasures } from "./mapRace.ts";
import { startRace } from "./race.ts";
import { raceTable } from "./tableRace.ts";

const STORMS = 100;
const ERASURES = 20;
const TABLE_STORMS = 30;

async function raceMessages(serverUrl: string) {
  const race = await startRace(serverUrl);
  try {
    for (let storm = 1; storm <= STORMS; storm++) {
      await race.storm();
      if (storm % 10 === 0) console.error(`${storm} of ${STORMS} storms`);
    }
    return await race.tally();
  } finally {
    await race.lapse.stop();
  }
}

const RACES = {
  messages: raceMessages,
  erasures: (serverUrl: string) => raceErasures(serverUrl, ERASURES),
  table: (serverUrl: string) => raceTable(serverUrl, TABLE_STORMS),
};
const server = await startPostgres();
try {
  for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(RACES)) {
    const counts = await RACES[name](server.url);
    console.log(name, JSON.stringify(counts, null, 2));
    if (counts.lost > 0 || counts.midStorm === 0) process.exitCode = 1;
  }
} finally {
  await server.stop();
}
