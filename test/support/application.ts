import { setTimeout as sleep } from "node:timers/promises";
import { connect, query } from "./postgres.ts";

const MOST_WRITES = 20_000;

/** An application that writes until it is stopped. It records its errors and its longest wait. */
export async function startApplication(url: string, write: (count: number) => string) {
  const client = await connect(url);
  const seen = { writes: 0, longestWait: 0, errors: [] as string[] };
  let isStopping = false;
  const writing = (async () => {
    for (; !isStopping && seen.writes < MOST_WRITES; seen.writes++) {
      const startedAt = performance.now();
      await client.query(write(seen.writes)).catch((error) => seen.errors.push(error.message));
      seen.longestWait = Math.max(seen.longestWait, performance.now() - startedAt);
      await sleep(10);
    }
  })();
  return {
    async stop() {
      isStopping = true;
      await writing;
      await client.end();
      return seen;
    },
  };
}

/** Whether a session of Lapse's is queued for a lock on one of this schema's tables. */
export async function lapseQueues(url: string, schema: string) {
  const text = `SELECT FROM pg_locks JOIN pg_stat_activity USING (pid) JOIN pg_class c ON c.oid = relation
    WHERE NOT granted AND application_name = 'lapse' AND datname = current_database() AND relnamespace = $1::regnamespace`;
  return (await query(url, text, [schema])).length > 0;
}
