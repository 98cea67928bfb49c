import { newTeam, type Server, type Team } from "./cron.ts";
import { byKey, median, rounds, SCALE } from "./rig.ts";

const ITEMS = { clock: { column: "at" }, maxAge: "90d", subjects: { accounts: ["owner"] } };

/** Makes each table, with 20 rows that are young and `due` that are old. */
async function createTables({ sql }: Team, names: string[], due: number) {
  for (let from = 0; from < names.length; from += 100) {
    const statements = names.slice(from, from + 100).map(
      (name) => `CREATE SCHEMA IF NOT EXISTS ${name.split(".")[0]};
        CREATE TABLE ${name} (id int PRIMARY KEY, owner int, at timestamptz); CREATE INDEX ON ${name} (at);
        INSERT INTO ${name} SELECT n, n, now() - interval '100 days' * (n > 20)::int FROM generate_series(1, ${20 + due}) n`,
    );
    await sql(statements.join(";"));
  }
  await sql("ANALYZE");
}

/** Runs with nothing due, each as if a night had passed: no table is known to be idle, and the sweep has its turn. */
async function idleRuns(server: Server, policies: number) {
  const team = await newTeam(server);
  const names = Array.from({ length: policies }, (_, index) => `app.item_${index}`);
  await createTables(team, names, 0);
  team.save(names.map((name) => ({ name, ...ITEMS })));
  const first = await team.once();
  const later = await rounds(async () => {
    await team.sql(`DELETE FROM lapse.bookmarks WHERE name = 'sweep.began';
      UPDATE lapse.table_walks SET wake_at = now() - interval '1 day', back_due_at = now() - interval '1 day'`);
    if (process.env.PROFILE)
      await server.admin("CREATE EXTENSION IF NOT EXISTS pg_stat_statements; SELECT pg_stat_statements_reset()");
    return (await team.once()).took;
  });
  return { team, first: first.took, later };
}

export async function benchIdleRun(server: Server) {
  const [one, few] = [await idleRuns(server, 1), await idleRuns(server, 20)];
  const validate = await rounds(async () => (await one.team.lapse("validate", "-f", "rules.json")).took);
  const many = await idleRuns(server, 200);
  return {
    idleRunTenTimesRatio: many.later.map((took) => took / median(few.later)),
    idleRunVsValidate: one.later.map((took) => took / median(validate)),
    idleRunOneSeconds: one.later,
    idleRunTwoHundredSeconds: many.later,
    firstRunTwoHundredSeconds: [many.first],
    reportTwoHundredSeconds: process.env.PROFILE ? [0] : [(await many.team.lapse("report", "-o", "json")).took],
  };
}

async function schemasRun(server: Server, schemas: number) {
  const team = await newTeam(server);
  const names = Array.from({ length: schemas }, (_, index) => `tenant_${index}.item`);
  await createTables(team, names, 3);
  team.save([{ name: "item", schemas: { like: "tenant\\_%" }, ...ITEMS }]);
  const run = await team.once();
  for (const name of names) if ((await team.count(name)) !== 20) throw new Error(`${name} has the wrong rows.`);
  return run;
}

export async function benchSchemas(server: Server) {
  const [few, many] = [await schemasRun(server, 200 * SCALE), await schemasRun(server, 2000 * SCALE)];
  return byKey([
    { schemasTenTimesRatio: many.took / few.took, schemasSeconds: many.took, schemasPeakRssMiB: many.peakMiB },
  ]);
}
