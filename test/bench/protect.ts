import { byKey, median, type Rig, rounds, SCALE, seconds, until } from "./rig.ts";
import { CREATE_EVENT, EVENTS, refill } from "./tables.ts";

const ROWS = 200_000 * SCALE;
const WRITES = 2000;

/** What `lapse protect` costs the application, on a protected table and on its twin in turn: with no hold, and under one. */
export async function benchProtect(rig: Rig) {
  const { lapse, store } = rig;
  await store.query(CREATE_EVENT);
  await rig.freezeWorker();
  await lapse.policy("events", { table: { ...EVENTS, maxAge: "100y" } }, { namespace: "app" });
  await refill(rig, ROWS);
  await store.query("CREATE TABLE twin (LIKE event INCLUDING ALL); INSERT INTO twin TABLE event");
  await store.query((await lapse.cli("protect", "event")).stdout);
  await store.query("VACUUM ANALYZE twin");
  const client = await store.connect();
  let id = 0;
  /** Single-row statements, each its own transaction. */
  const ratio = async (statement: string) => {
    const times = { event: [], twin: [] };
    for (const end = id + WRITES; id++ < end; )
      for (const table of id % 2 ? ["event", "twin"] : ["twin", "event"])
        times[table].push(await seconds(() => client.query(statement.replace("TABLE", table), [id])));
    return median(times.event) / median(times.twin);
  };
  const unheld = await rounds(async () => ({
    protectedUpdateRatio: await ratio("UPDATE TABLE SET payload = 'changed' WHERE id = $1"),
    protectedDeleteRatio: await ratio("DELETE FROM TABLE WHERE id = $1"),
  }));

  await lapse.hold("case", { subjects: { all: true } }, { namespace: "app" });
  await until(async () => (await lapse.count("lapse.protected_tables")) > 0, 100);
  await lapse.stopOperator();
  const updateAll = (table: string) => seconds(() => client.query(`UPDATE ${table} SET payload = 'all changed'`));
  const held = await rounds(async () => {
    await client.query("TRUNCATE lapse.held_copies");
    const heldBulkUpdateSeconds = await updateAll("event");
    const { rows } = await client.query(
      "SELECT count(DISTINCT xmin::text)::int - 1 AS subtransactions FROM lapse.held_copies",
    );
    return {
      heldBulkUpdateSeconds,
      heldBulkUpdateRatio: heldBulkUpdateSeconds / (await updateAll("twin")),
      heldBulkUpdateSubtransactions: rows[0].subtransactions,
    };
  });
  client.release();
  return { ...byKey(unheld), ...byKey(held) };
}
