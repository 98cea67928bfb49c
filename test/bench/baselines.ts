import { hash } from "node:crypto";
import { PgBoss } from "pg-boss";
import { type Rig, seconds } from "./rig.ts";

const BARE_BATCH = 5000;
const JOB_BATCH = 500;
const JOBS_AT_ONCE = 8;

/** Deletes the due rows and their keys, and nothing else. Each batch's keys go while the next batch of rows does. */
export async function bareSql({ store, keys }: Rig) {
  const [rows, shredder] = [await store.connect(), await keys.connect()];
  for (const client of [rows, shredder])
    await client.query("SET enable_seqscan = off; SET enable_sort = off; SET jit = off");
  let shredding: Promise<unknown> | undefined;
  for (let from = "-infinity"; from; ) {
    const {
      rows: [batch],
    } = await rows.query(
      `WITH gone AS (
         DELETE FROM lapse.messages WHERE ctid = ANY(ARRAY(
           SELECT ctid FROM lapse.messages WHERE policy_id = 1 AND lane = 'scheduled' AND due_at BETWEEN $1 AND now() ORDER BY due_at LIMIT ${BARE_BATCH}))
         RETURNING id, due_at)
       SELECT array_agg(id)::text AS ids, max(due_at)::text AS last FROM gone`,
      [from],
    );
    await shredding;
    if (batch.ids) shredding = shredder.query("DELETE FROM lapse_keys.keys WHERE id = ANY($1::uuid[])", [batch.ids]);
    from = batch.last;
  }
  rows.release(true);
  shredder.release(true);
}

// One prepared statement does a message's whole end, behind the fence. Its job stands in for the tombstone.
const END_ONE = `
  WITH fence AS MATERIALIZED (SELECT * FROM lapse.fence('chat', false)),
       gone AS (DELETE FROM lapse.messages USING fence WHERE id = $1 AND confirmed AND due_at <= lapse.at(fence.now) RETURNING id, accounts, due_at),
       told AS (
         INSERT INTO lapse.sync_log (inbox, events)
         SELECT 'chat/' || unnest(accounts), json_build_array(json_build_array('delete', id, lapse.ms(due_at), 'expired'))::text FROM gone)
  INSERT INTO lapse.audit (at, namespace, kind, detail, receipts) SELECT now(), 'baseline', 'receipt', '{"records": 1}', $2 FROM gone`;

/** One pg-boss job for each due message, fetched and completed in batches. Returns the seconds, without the enqueueing. */
export async function jobPerMessage({ lapse, store, keys }: Rig) {
  const boss = await new PgBoss({
    connectionString: lapse.storeUrl(),
    schema: "baseline_jobs",
    supervise: false,
    schedule: false,
  }).start();
  await boss.createQueue("expire");
  const due = await store.query(
    "SELECT id FROM lapse.messages WHERE policy_id = 1 AND lane = 'scheduled' AND due_at <= now()",
  );
  await boss.insert(
    "expire",
    due.rows.map((data) => ({ data })),
  );
  const took = await seconds(async () => {
    for (
      let jobs = await boss.fetch("expire", { batchSize: JOB_BATCH });
      jobs.length > 0;
      jobs = await boss.fetch("expire", { batchSize: JOB_BATCH })
    ) {
      const waiting = jobs.map(({ data }) => (data as { id: string }).id);
      const work = async () => {
        for (let id = waiting.pop(); id; id = waiting.pop()) {
          await store.query({ name: "end", text: END_ONE, values: [id, hash("sha256", id, "buffer").subarray(0, 16)] });
          await keys.query({ name: "shred", text: "DELETE FROM lapse_keys.keys WHERE id = $1", values: [id] });
        }
      };
      await Promise.all(Array.from({ length: JOBS_AT_ONCE }, work));
      await boss.complete(
        "expire",
        jobs.map(({ id }) => id),
      );
    }
  });
  await boss.stop({ graceful: false });
  return took;
}
