import { connect } from "../support/postgres.ts";
import { byKey, type Rig, rounds, SCALE, seconds, until } from "./rig.ts";
import { CREATE_EVENT, EVENTS, LOOP_SETTINGS, loopStatement, refill } from "./tables.ts";

const ROWS = 500_000 * SCALE;
const LOOP_SIZES = [1000, 5000, 20_000];

/** Moving every row to an archive with a primary key, beside a hand-written loop at its best batch size. */
export async function benchArchiveTable(rig: Rig) {
  const { lapse, store } = rig;
  await store.query(`${CREATE_EVENT}; CREATE TABLE old_event (LIKE event, PRIMARY KEY (id))`);
  await lapse.policy("events", { table: { ...EVENTS, archive: { table: "old_event" } } }, { namespace: "app" });
  await lapse.stopOperator();
  await rig.freezeWorker();

  async function rateOf(rows: number, move: () => Promise<unknown>) {
    await store.query("TRUNCATE old_event; DELETE FROM lapse.table_walks");
    await refill(rig, rows);
    const took = await seconds(move);
    const [{ live, archived }] = (
      await store.query("SELECT (SELECT count(*)::int FROM event) AS live, count(*)::int AS archived FROM old_event")
    ).rows;
    if (live !== 0 || archived !== rows) throw new Error(`${live} rows are left, and ${archived} are archived.`);
    return rows / took;
  }

  async function loop(size: number) {
    const client = await connect(lapse.storeUrl());
    await client.query(LOOP_SETTINGS);
    const text = `WITH moved AS (${loopStatement(size)} RETURNING *) INSERT INTO old_event SELECT * FROM moved`;
    while ((await client.query(text)).rowCount === size);
    await client.end();
  }

  async function worker() {
    const text = "SELECT sum((detail->>'records')::int) AS n FROM lapse.audit WHERE kind = 'move'";
    const moved = async () => Number((await store.query(text)).rows[0].n);
    const before = await moved();
    rig.thawWorker();
    await until(async () => (await moved()) - before >= ROWS);
  }

  const trials = await Array.fromAsync(LOOP_SIZES, (size) => rateOf(ROWS / 5, () => loop(size)));
  const size = LOOP_SIZES[trials.indexOf(Math.max(...trials))];
  return byKey(
    await rounds(async () => {
      const byLoop = await rateOf(ROWS, () => loop(size));
      const rate = await rateOf(ROWS, worker);
      await rig.freezeWorker();
      return { archiveTableVsLoop: rate / byLoop, archiveTableRowsPerSecond: rate, archiveLoopRowsPerSecond: byLoop };
    }),
  );
}
