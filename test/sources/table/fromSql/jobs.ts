import { afterAll, beforeAll, inject } from "vitest";
import { openPostgres } from "../../../../engine/db/postgres.sql.ts";
import { Refusal } from "../../../../engine/rules/refusal.ts";
import { settingsSchema } from "../../../../engine/runtime/settings.ts";
import { translateSql } from "../../../../engine/sources/table/authoring/fromSql/fromSql.ts";
import { asSuperuser, connect, createDatabase } from "../../../support/postgres.ts";

export const OLD = "at < now() - interval '30 days'";

/** A table with ids from 1 to 10, of which the first four are old. */
export const tenRows = (name: string, columns = "") =>
  `CREATE TABLE ${name} AS SELECT n AS id, now() - CASE WHEN n <= 4 THEN 100 ELSE 1 END * interval '1 day' AS at${columns && ", "}${columns}
     FROM generate_series(1, 10) n; ALTER TABLE ${name} ADD PRIMARY KEY (id);`;

/** One database for a file's tests, in which Lapse is not installed. */
export function databaseForFile(schema: string) {
  const opened = [];
  const open = (url: string) => {
    opened.push(openPostgres(settingsSchema.parse({ stores: { default: { url } } }).stores.default));
    return opened.at(-1);
  };
  let superuser: Awaited<ReturnType<typeof connect>>;
  const jobs = {
    url: "",
    owner: "",
    asSuperuser: async (text: string) => (await superuser.query(text)).rows,
    sql: (text: string) => opened[0].query(text),
    /** Each statement's draft or refusal, also where the whole script is refused. */
    translate: (script: string, { database = opened[0], role = jobs.owner } = {}): Promise<Record<string, never>[]> =>
      translateSql(script, database ? { database, role } : undefined).catch((error) =>
        error instanceof Refusal ? error.message.split("\n").map((refusal) => ({ refusal })) : Promise.reject(error),
      ),
    /** Translates as a role that has this setting of its own. */
    async translateWith(setting: string, script: string) {
      await jobs.asSuperuser(`ALTER ROLE ${jobs.owner} SET ${setting}`);
      try {
        return await jobs.translate(script, { database: open(jobs.url) });
      } finally {
        await jobs.asSuperuser(`ALTER ROLE ${jobs.owner} RESET ALL`);
      }
    },
    open,
  };
  beforeAll(async () => {
    jobs.url = await createDatabase(inject("postgresUrl"));
    jobs.owner = new URL(jobs.url).username;
    superuser = await connect(asSuperuser(jobs.url));
    await jobs.asSuperuser(`ALTER DATABASE ${jobs.owner} SET TimeZone = 'UTC'`);
    await open(jobs.url).query(schema);
  });
  afterAll(() => Promise.all([superuser.end(), ...opened.map((database) => database.close())]));
  return jobs;
}
