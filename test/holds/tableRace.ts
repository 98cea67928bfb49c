import { setTimeout as sleep } from "node:timers/promises";
import { sabotagedEnvironment } from "../chaos/sabotage.ts";
import { MANY_OTHERS, tableSpec } from "../sources/table/tables.ts";
import { startLapse } from "../support/lapse.ts";
import { eventually } from "../support/processes.ts";

const HOLDS_PER_STORM = 10;
const ROWS_EACH = 2000;
/** The storm falls due over this many milliseconds, and the holds come at random instants within them. */
const SPREAD = 1500;

/**
 * Drains a table whose windows are deleted before the verdict is asked. A trigger would end that, so no witness notes the
 * deletes: a hold has lost what was there when it became Active, and is not at the end.
 */
export async function raceTable(serverUrl: string, storms: number, without?: string) {
  const lapse = await startLapse({ serverUrl, worker: false });
  const counts = { holds: 0, midStorm: 0, whole: 0, goneBefore: 0, lost: 0 };
  try {
    await lapse.sql(
      "CREATE TABLE item (id serial PRIMARY KEY, at timestamptz, owner text); CREATE INDEX ON item (at); CREATE INDEX ON item (owner)",
    );
    await lapse.hold("others", { subjects: { accounts: MANY_OTHERS } });
    await lapse.policy("items", tableSpec({ maxAge: "0s", subjects: { accounts: ["owner"] } }));
    for (let workers = 0; workers < 2; workers++) lapse.spawn(["worker"], { env: sabotagedEnvironment(without) });
    await eventually(async () => (await lapse.count("(SELECT DISTINCT worker FROM lapse.work_samples) w")) === 2);
    for (let storm = 0; storm < storms; storm++) {
      const rows = HOLDS_PER_STORM * ROWS_EACH;
      await lapse.sql(`INSERT INTO item (at, owner) SELECT now() + interval '${SPREAD} ms' * n / ${rows}, '${storm}-' || n % ${HOLDS_PER_STORM}
        FROM generate_series(1, ${rows}) n; UPDATE lapse.table_walks SET wake_at = now(), probe = NULL`);
      const owners = Array.from({ length: HOLDS_PER_STORM }, (_, n) => `${storm}-${n}`);
      const rowsOf = (owner: string) => lapse.count(`item WHERE owner = '${owner}'`);
      const held = await Promise.all(
        owners.map(async (owner) => {
          await sleep(Math.random() * SPREAD);
          await lapse.hold(`case-${owner}`, { subjects: { accounts: [owner] } });
          return rowsOf(owner);
        }),
      );
      // The scan has passed all the storm's rows once it has taken one that is due after them.
      await lapse.sql(
        "INSERT INTO item (at, owner) SELECT greatest(now(), max(at)) + interval '50 ms', 'last' FROM item",
      );
      await eventually(async () => (await rowsOf("last")) === 0);
      for (const [index, owner] of owners.entries()) {
        const whole = await rowsOf(owner);
        counts.holds++;
        counts.midStorm += Number(held[index] > 0 && held[index] < ROWS_EACH);
        counts.whole += whole;
        counts.goneBefore += ROWS_EACH - held[index];
        counts.lost += held[index] - whole;
      }
      await lapse.sql("DELETE FROM item");
    }
    return counts;
  } finally {
    await lapse.stop();
  }
}
