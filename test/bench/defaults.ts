import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createDatabase, POSTGRES_15 } from "../support/postgres.ts";
import { start } from "../support/processes.ts";
import { newTeam, type Server, type Team } from "./cron.ts";
import { byKey, quantile, rounds, SCALE, seconds, until } from "./rig.ts";
import { CREATE_EVENT, cronLoop, EVENTS, eventRows, fastestLoopSize, LOOP_SETTINGS, loopStatement } from "./tables.ts";

const BACKLOG = 2_000_000 * SCALE;
const BACKLOG_UNDER_LOAD = 1_000_000 * SCALE;
const APP_RATE = 200;
const CALM_SECONDS = 8;

export const PG_CRON = { shared_preload_libraries: "pg_cron", "cron.host": "127.0.0.1" };

async function refill(server: Server, team: Team, rows: number) {
  const [table, index] = CREATE_EVENT.split(";");
  await team.sql(`DROP TABLE IF EXISTS event; ${table}; ${eventRows(rows)}; ${index}`);
  await team.sql("VACUUM ANALYZE event");
  await server.admin("CHECKPOINT");
}

/** A new team's first run, from start to exit. Returns rows a second. */
async function firstRun(server: Server, rows: number, around = (run: () => Promise<unknown>) => run()) {
  const team = await newTeam(server);
  await refill(server, team, rows);
  team.save([EVENTS]);
  let took = 0;
  await around(async () => {
    took = (await team.once()).took;
  });
  if ((await team.count("event")) > 0) throw new Error("The run left rows.");
  await team.sql("DROP TABLE event");
  return rows / took;
}

export async function benchDefaultRun(server: Server) {
  const team = await newTeam(server);
  const size = await fastestLoopSize(team.url, () => refill(server, team, BACKLOG / 10));
  return byKey(
    await rounds(async () => {
      await refill(server, team, BACKLOG);
      const loop = BACKLOG / (await seconds(() => cronLoop(team.url, size)));
      await team.sql("DROP TABLE event");
      const rate = await firstRun(server, BACKLOG);
      return { defaultRunVsCronLoop: rate / loop, defaultRunRowsPerSecond: rate };
    }),
  );
}

/** The application's p99 while a backlog drains, over that just before. pgbench stands for the application. */
export async function benchUnderLoad(server: Server) {
  const [app, team, pgbench] = [await createDatabase(server.url), await newTeam(server), join(POSTGRES_15, "pgbench")];
  execFileSync(pgbench, ["--initialize", "--scale=10", "--quiet", app], { stdio: "pipe" });
  const size = await fastestLoopSize(team.url, () => refill(server, team, BACKLOG_UNDER_LOAD / 5));

  async function p99s(drain: () => Promise<{ from: number; to: number }>) {
    const flags = ["--no-vacuum", "--client=4", `--rate=${APP_RATE}`, "--time=200", "--log", "--log-prefix=latencies"];
    const load = start(pgbench, [...flags, app], { cwd: server.folder });
    await sleep(1000 + CALM_SECONDS * 1000);
    const { from, to } = await drain();
    // At the signal for the end of its time, pgbench ends in order and writes out its log.
    await load.stop("SIGALRM");
    const file = join(
      server.folder,
      readdirSync(server.folder).find((name) => name.startsWith("latencies")),
    );
    const lines = readFileSync(file, "utf8").trim().split("\n");
    rmSync(file);
    // A latency counts from when the transaction was due.
    const log = lines
      .map((line) => line.split(" ").map(Number))
      .map((f) => ({ at: f[4] + f[5] / 1e6, ms: f[2] / 1000 }));
    const p99 = (first: number, last: number) =>
      quantile(
        log.flatMap(({ at, ms }) => (at >= first && at < last ? ms : [])),
        0.99,
      );
    return { calm: p99(from - CALM_SECONDS, from), draining: p99(from, to), took: to - from };
  }

  await refill(server, team, BACKLOG_UNDER_LOAD);
  const job = await p99s(() => pgCronLoop(server, team, size));
  await team.sql("DROP TABLE event");
  const figures = byKey(
    await rounds(async () => {
      let own: typeof job;
      const rate = await firstRun(server, BACKLOG_UNDER_LOAD, async (run) => {
        own = await p99s(async () => {
          const from = Date.now() / 1000;
          await run();
          return { from, to: Date.now() / 1000 };
        });
      });
      return {
        appP99Ratio: own.draining / own.calm,
        appDrainRowsPerSecond: rate,
        appP99CalmMilliseconds: own.calm,
        appP99DrainingMilliseconds: own.draining,
      };
    }),
  );
  return {
    ...figures,
    pgCronAppP99Ratio: [job.draining / job.calm],
    pgCronDrainRowsPerSecond: [BACKLOG_UNDER_LOAD / job.took],
  };
}

/** Has pg_cron run the loop once, at the next full minute, and returns when that began and ended. */
async function pgCronLoop({ admin }: Server, team: Team, size: number) {
  await team.sql(`CREATE PROCEDURE clean_up() LANGUAGE plpgsql AS $$ BEGIN ${LOOP_SETTINGS};
    LOOP ${loopStatement(size)}; EXIT WHEN NOT FOUND; COMMIT; END LOOP; END $$`);
  await admin(`CREATE EXTENSION pg_cron;
    SELECT cron.schedule_in_database('clean-up', '* * * * *', 'CALL clean_up()', '${new URL(team.url).pathname.slice(1)}')`);
  const ended = () =>
    admin(`SELECT return_message, date_part('epoch', start_time) AS "from", date_part('epoch', end_time) AS "to"
      FROM cron.job_run_details WHERE end_time IS NOT NULL`);
  await until(async () => (await ended()).length > 0, 500);
  const [run] = await ended();
  await admin("SELECT cron.unschedule('clean-up')");
  if ((await team.count("event")) > 0) throw new Error(`The job left rows: ${run.return_message}`);
  return run;
}
