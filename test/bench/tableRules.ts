import { byKey, type Rig, rounds, SCALE, until } from "./rig.ts";
import { CREATE_EVENT, EVENTS, expireAll, refill } from "./tables.ts";

const ROWS = 200_000 * SCALE;
const guard = { maxRecords: 1e9, maxPercent: 100 };

/** What a condition, an undo copy and a scan cost, each beside a plain policy. */
export async function benchTableRules(rig: Rig) {
  const { lapse, store, admin } = rig;
  await store.query(CREATE_EVENT);
  await rig.freezeWorker();
  const rateWith = async (fields: object, rows = ROWS, due = rows) => {
    await store.query("TRUNCATE event");
    await lapse.startOperator();
    await lapse.policy("events", { table: { ...EVENTS, ...fields }, guard }, { namespace: "app" });
    await lapse.stopOperator();
    await refill(rig, rows);
    return due / (await expireAll(rig, due));
  };
  await lapse.stopOperator();

  // First, since a peak never falls. One row in a hundred is due.
  const scan = { clock: undefined, maxAge: undefined, condition: "id % 100 = 0", scanEvery: "1h" };
  await rateWith(scan, ROWS, ROWS / 100);
  const peak = rig.workerPeakMiB();
  let [longest, isScanning] = [0, true];
  const watching = until(async () => {
    const [{ age }] =
      await admin(`SELECT max(date_part('epoch', clock_timestamp() - xact_start)) AS age FROM pg_stat_activity
      WHERE query ~ 'ctid >=' AND pid <> pg_backend_pid() AND xact_start IS NOT NULL`);
    longest = Math.max(longest, age ?? 0);
    return !isScanning;
  }, 100);
  await rateWith(scan, 10 * ROWS, ROWS / 10);
  isScanning = false;
  await watching;
  const scans = { scanMemoryTenTimesRatio: [rig.workerPeakMiB() / peak], scanLongestTransactionSeconds: [longest] };

  await rateWith({});
  const rules = await rounds(async () => {
    const plain = await rateWith({});
    return {
      conditionVsPlain: (await rateWith({ condition: "customer_id >= 0 AND payload NOT LIKE 'keep%'" })) / plain,
      undoVsPlain: (await rateWith({ undoFor: "7d" })) / plain,
    };
  });
  return { ...scans, ...byKey(rules) };
}
