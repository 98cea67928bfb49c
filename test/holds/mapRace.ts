import { setTimeout as sleep } from "node:timers/promises";
import { UNGUARDED } from "../sources/table/tables.ts";
import { startLapse } from "../support/lapse.ts";
import { eventually } from "../support/processes.ts";
import { witnessDeletes } from "../support/witness.ts";

const PEOPLE_PER_STORM = 10;
const LINES_EACH = 1500;
/** The holds come at random instants within this many milliseconds of the first delete. */
const SPREAD = 500;

const SCHEMA = `CREATE TABLE person (id int PRIMARY KEY, email text); CREATE INDEX ON person (lower(email));
  CREATE TABLE cart (id int PRIMARY KEY, person int REFERENCES person); CREATE INDEX ON cart (person);
  CREATE TABLE line (id int PRIMARY KEY, cart int REFERENCES cart); CREATE INDEX ON line (cart)`;
const MAP = {
  people: { person: { table: "public.person", identifiers: { email: "email" } } },
  tables: {
    "public.person": { erase: { keep: "The race is for their lines" } },
    "public.cart": { belongsTo: [{ column: "person" }], erase: { keep: "The race is for their lines" } },
    "public.line": { belongsTo: [{ column: "cart" }], erase: "delete" },
  },
  guard: UNGUARDED,
};

/** Erases people by their keys, while holds arrive that name them by address, two links away from their rows. */
export async function raceErasures(serverUrl: string, storms: number) {
  const lapse = await startLapse({ serverUrl, worker: false });
  const counts = { holds: 0, midStorm: 0, whole: 0, goneBefore: 0, lost: 0 };
  try {
    await lapse.sql(SCHEMA);
    const deletes = await witnessDeletes(lapse.storeUrl(), { lines: "line" }, 0.1);
    await lapse.map(MAP);
    for (let workers = 0; workers < 2; workers++) lapse.spawn(["worker"]);
    for (let storm = 0; storm < storms; storm++) {
      const people = Array.from({ length: PEOPLE_PER_STORM }, (_, n) => storm * PEOPLE_PER_STORM + n);
      await lapse.sql(`TRUNCATE witness; INSERT INTO person SELECT n, n || '@example.com' FROM unnest('{${people}}'::int[]) n;
        INSERT INTO cart SELECT id, id FROM person WHERE id >= ${people[0]};
        INSERT INTO line SELECT id * ${LINES_EACH} + n, id FROM generate_series(0, ${LINES_EACH - 1}) n, cart WHERE id >= ${people[0]} ORDER BY n`);
      await lapse.erase(
        `storm-${storm}`,
        people.map((person) => ({ person })),
      );
      await eventually(() => lapse.count("witness").then(Boolean), 60_000);
      const effective = await Promise.all(
        people.map(async (person) => {
          await sleep(Math.random() * SPREAD);
          const subjects = { people: [{ email: `${person}@example.com` }] };
          return Date.parse((await lapse.hold(`case-${person}`, { subjects })).effectiveAt);
        }),
      );
      await eventually(async () => (await lapse.status("ErasureRequest", `storm-${storm}`)).remaining === 0, 60_000);
      const deleted = [...(await deletes())];
      for (const [index, person] of people.entries()) {
        const whole = await lapse.count(`line WHERE cart = ${person}`);
        const goneBefore = deleted.filter(
          ([id, at]) => Math.floor(Number(id) / LINES_EACH) === person && at <= effective[index],
        ).length;
        counts.holds++;
        counts.midStorm += Number(whole > 0 && goneBefore > 0);
        counts.whole += whole;
        counts.goneBefore += goneBefore;
        counts.lost += LINES_EACH - whole - goneBefore;
      }
      // Otherwise each storm would be slower than the last.
      await Promise.all(people.map((person) => lapse.release(`case-${person}`)));
      await eventually(async () => (await lapse.count("line")) === 0, 60_000);
    }
    return counts;
  } finally {
    await lapse.stop();
  }
}
