import { asSuperuser, query } from "../support/postgres.ts";
import { newTeam, type Server, type Team } from "./cron.ts";
import { byKey, rounds, SCALE, seconds } from "./rig.ts";

const DUE = 2000 * SCALE;
const KEPT = 10;

/** pg_partman drops them all in one transaction, with a lock on each and on its index. */
export const MANY_LOCKS = { max_locks_per_transaction: "1024" };

/** Daily partitions, named as pg_partman names them, with ten rows in each. */
async function createPartitions(server: Server, { sql }: Team) {
  await sql(`CREATE TABLE log (id int, at timestamptz NOT NULL) PARTITION BY RANGE (at); CREATE INDEX ON log (at);
    DO $$ DECLARE day date; BEGIN FOR day IN SELECT current_date - n - 40 * (n >= ${KEPT})::int FROM generate_series(0, ${DUE + KEPT - 1}) n LOOP
      EXECUTE format('CREATE TABLE log_p%s PARTITION OF log FOR VALUES FROM (%L) TO (%L)', to_char(day, 'YYYY_MM_DD'), day, day + 1);
    END LOOP; END $$;
    INSERT INTO log SELECT row, current_date - n - 40 * (n >= ${KEPT})::int FROM generate_series(0, ${DUE + KEPT - 1}) n, generate_series(1, 10) row`);
  await server.admin("CHECKPOINT");
}

async function dropRate(server: Server, prepare: (team: Team) => Promise<() => Promise<unknown>>) {
  const team = await newTeam(server);
  await createPartitions(server, team);
  const took = await seconds(await prepare(team));
  const left = await team.count("pg_inherits WHERE inhparent = 'log'::regclass");
  if (left !== KEPT) throw new Error(`${left} partitions are left, and not ${KEPT}.`);
  return DUE / took;
}

export async function benchPartitions(server: Server) {
  return byKey(
    await rounds(async () => {
      const partman = await dropRate(server, async ({ url }) => {
        await query(
          asSuperuser(url),
          `CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
           INSERT INTO partman.part_config (parent_table, control, partition_type, partition_interval, datetime_string, retention, retention_keep_table)
           VALUES ('public.log', 'at', 'native', '1 day', 'YYYY_MM_DD', '30 days', false)`,
        );
        return () => query(asSuperuser(url), "SELECT partman.drop_partition_time('public.log')");
      });
      const lapse = await dropRate(server, async ({ save, once }) => {
        save([{ name: "log", clock: { column: "at" }, maxAge: "30d", subjects: {}, dropPartitions: true }]);
        return once;
      });
      return { dropVsPartman: lapse / partman, dropsPerSecond: lapse, partmanDropsPerSecond: partman };
    }),
  );
}
