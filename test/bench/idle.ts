import { setTimeout as sleep } from "node:timers/promises";
import { type Rig, rounds } from "./rig.ts";

const POLICIES = 500;
/** Long enough to span the operator's rounds of counting, which come in bursts. */
const WINDOW_SECONDS = 10;

/** Statements a second from one worker and the operator, with nothing to do: first for message policies, then with tables too. */
export async function benchIdle(rig: Rig) {
  const { lapse, admin, store } = rig;
  await admin("CREATE EXTENSION pg_stat_statements");
  const perSecond = async () => {
    await admin("SELECT pg_stat_statements_reset()");
    await sleep(WINDOW_SECONDS * 1000);
    return (
      Number(
        (await admin("SELECT sum(calls) AS calls FROM pg_stat_statements WHERE userid <> 'postgres'::regrole"))[0]
          .calls,
      ) / WINDOW_SECONDS
    );
  };
  const apply = async (count: number, name: string, spec: (index: number) => object) => {
    for (let from = 0; from < count; from += 50) {
      await Promise.all(
        Array.from({ length: 50 }, (_, at) =>
          lapse.policy(name, spec(from + at), { namespace: `tenant-${from + at}` }),
        ),
      );
    }
    await sleep(WINDOW_SECONDS * 1000);
  };
  await apply(POLICIES, "default", () => ({ messages: { maxAge: "1h" } }));
  const idleStatementsPerSecond = await rounds(perSecond);

  const tables = 50;
  for (let index = 0; index < tables; index++) await store.query(`CREATE TABLE item_${index} (at timestamptz)`);
  await apply(tables, "items", (index) => ({
    table: { name: `item_${index}`, clock: { column: "at" }, maxAge: "1d", subjects: {} },
  }));
  const withTables = await rounds(perSecond);
  return {
    idleStatementsPerSecond,
    idleStatementsPerTable: withTables.map((rate, round) => (rate - idleStatementsPerSecond[round]) / tables),
  };
}
