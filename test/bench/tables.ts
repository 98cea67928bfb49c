import { connect } from "../support/postgres.ts";
import { byKey, type Rig, rounds, SCALE, seconds, until } from "./rig.ts";

const ROWS = 1_000_000 * SCALE;
const HOLDS = 100;
const LOOP_SIZES = [1000, 5000, 20_000];

/** Every row is due. The holds name 100 of its 100,000 customers. */
export const eventRows = (rows: number) =>
  `INSERT INTO event SELECT n, now() - interval '200 days' + n * interval '100 milliseconds', (n::int8 * 7919) % 100000, repeat('x', 100) FROM generate_series(1, ${rows}) n`;

export async function refill({ store, admin }: Rig, rows = ROWS) {
  await store.query(`TRUNCATE event; ${eventRows(rows)}`);
  await store.query("VACUUM ANALYZE event");
  await admin("CHECKPOINT");
}

export const loopStatement = (size: number) =>
  `DELETE FROM event WHERE id IN (SELECT id FROM event WHERE created_at < now() - interval '90 days' ORDER BY created_at LIMIT ${size})`;
/** As the statement's author would set after one look at its plan. */
export const LOOP_SETTINGS =
  "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off";

export async function cronLoop(url: string, size: number) {
  const client = await connect(url);
  await client.query(LOOP_SETTINGS);
  while ((await client.query(loopStatement(size))).rowCount === size);
  await client.end();
}

export async function fastestLoopSize(url: string, fill: () => Promise<unknown>) {
  const trials = [];
  for (const size of LOOP_SIZES) {
    await fill();
    trials.push({ size, took: await seconds(() => cronLoop(url, size)) });
  }
  return trials.reduce((best, trial) => (trial.took < best.took ? trial : best)).size;
}

export const CREATE_EVENT =
  "CREATE TABLE event (id bigint PRIMARY KEY, created_at timestamptz NOT NULL, customer_id int NOT NULL, payload text); CREATE INDEX ON event (created_at)";
export const EVENTS = {
  name: "event",
  clock: { column: "created_at" },
  maxAge: "90d",
  subjects: { accounts: ["customer_id"] },
};

/** Lets the frozen worker begin afresh, and returns the seconds until it has written this many more receipts. */
export async function expireAll(rig: Rig, rows: number) {
  const text =
    "SELECT sum((detail->>'records')::int) AS n FROM lapse.audit WHERE namespace = 'app' AND kind = 'receipt'";
  const receipts = async () => Number((await rig.store.query(text)).rows[0].n);
  await rig.store.query("DELETE FROM lapse.table_walks");
  const before = await receipts();
  rig.thawWorker();
  const took = await seconds(() => until(async () => (await receipts()) - before >= rows));
  await rig.freezeWorker();
  return took;
}

export async function benchTables(rig: Rig) {
  const { lapse, store } = rig;
  await store.query(CREATE_EVENT);
  await lapse.policy("events", { table: EVENTS }, { namespace: "app" });
  await Promise.all(
    Array.from({ length: HOLDS }, (_, hold) =>
      lapse.hold(`case-${hold}`, { subjects: { accounts: [hold * 1000] } }, { namespace: "app" }),
    ),
  );
  await lapse.stopOperator();
  await rig.freezeWorker();

  const size = await fastestLoopSize(lapse.storeUrl(), () => refill(rig, ROWS / 5));
  return byKey(
    await rounds(async () => {
      await refill(rig);
      const loop = ROWS / (await seconds(() => cronLoop(lapse.storeUrl(), size)));
      await refill(rig);
      const held = (await store.query("SELECT count(*)::int AS n FROM event WHERE customer_id % 1000 = 0")).rows[0].n;
      const wal = await rig.walPosition();
      const took = await expireAll(rig, ROWS - held);
      const walBytes = (await rig.walPosition()) - wal;
      const left = (await store.query("SELECT count(*)::int AS n FROM event")).rows[0].n;
      if (left !== held) throw new Error(`${left} rows are left, and ${held} are held.`);
      const rate = (ROWS - held) / took;
      return {
        tableVsCronLoop: rate / loop,
        tableRowsPerSecond: rate,
        cronLoopRowsPerSecond: loop,
        walBytesPerRow: walBytes / (ROWS - held),
      };
    }),
  );
}
