import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { translateSql } from "../../../engine/sources/table/authoring/fromSql/fromSql.ts";
import { lapseForTest } from "../../support/lapse.ts";
import { asSuperuser, query } from "../../support/postgres.ts";
import { eventually, ROOT } from "../../support/processes.ts";
import { startWebhookReceiver } from "../../support/webhookReceiver.ts";
import { statementsIn, UNGUARDED } from "./tables.ts";

const RECIPES = [
  ...readFileSync(join(ROOT, "docs/tables.md"), "utf8").matchAll(
    /### (.*)\n(?:(?!#).*\n)*?```sql\n([^`]*)```\n```yaml\n([^`]*)```/g,
  ),
].map(([, title, sql, yaml]) => ({
  title,
  sql,
  specs: parseAllDocuments(yaml, { version: "1.1" }).map((each) => each.toJS()),
}));

/** Ages lie well clear of every deadline, and some are NULL. */
const ago = (step: number) =>
  `(now() - (ARRAY[0.1, 3, 10, 20, 45, 100, 500, 1000, NULL])[n / ${step} % 9 + 1] * interval '1 day')`;
const [A, B] = [ago(1), ago(9)];
const TABLES = {
  job: `n % 4 AS attempts, 2 AS max_attempts, ${A} AS failed_at`,
  login: `${A} + interval '5 days' AS ends_at, ${B} AS seen_at`,
  preview: `${A} AS made_at, ${B} AS fetched_at`,
  render: `${A} AS finished_at, ${B} AS queued_at`,
  grant_code: `${A} AS issued_at, n % 4 * 500000 AS lifetime_s`,
  inbox: `jsonb_build_object('sent', ${A}) AS payload`,
  import: `${A}::text AS loaded`,
  span: `(extract(epoch FROM ${A}) * 1e6)::int8 AS ended_us`,
  event: `(ARRAY['debug.a', 'debugxa'])[n % 2 + 1] AS name, (ARRAY['{keep}', '{a}', '{}', '{NULL}', NULL])[n % 5 + 1]::text[] AS tags, ${A} AS at`,
  ticket: `${A} AS closed_at`,
  note: "n * 2 AS ticket_id",
  team: "nullif(n % 4, 0) * 12 AS keep_days",
  run: `n / 2 AS team_id, ${A} AS at`,
  upload: `${A} AS at`,
  post: "n * 2 AS upload_id",
  task: "",
  step: "nullif(n * 2, 100) AS task_id",
  cart: "",
  cart_item: `n % 28 + 7 AS cart_id, ${ago(4)} - interval '30 days' AS at`,
  draft: "n % 3 AS page",
  nonce: `${A} AS at`,
  member: `${A} AS seen_at, '10.0.0.1'::inet AS signup_ip`,
  article: `(ARRAY['read', 'new', 'removed', 'read'])[n % 4 + 1] AS state, ${A} AS at, ${B} AS changed_at`,
  export: `${A} AS at, 'export-' || n AS object_key`,
  attachment: `${A} AS at, 'attachment-' || n AS cached_key`,
  build: `${A} AS at`,
  build_log: "n % 28 + 7 AS build_id",
  device: `${A} AS seen_at`,
  audit: "n AS device_id",
  metric_rows: `${A} AS at`,
};
const NAMES = [...Object.keys(TABLES).slice(0, -1), "metric"];
const daysAgo = (ago: number) => new Date(Date.now() - ago * 86_400_000).toISOString();
const SCHEMA = `${Object.entries(TABLES)
  .map(
    ([
      name,
      columns,
    ]) => `CREATE TABLE ${name} AS SELECT n AS id, n % 7 AS owner${columns && ", "}${columns} FROM generate_series(1, 81) n;
      ALTER TABLE ${name} ADD PRIMARY KEY (id);`,
  )
  .join("\n")}
  ALTER TABLE cart_item ADD FOREIGN KEY (cart_id) REFERENCES cart ON DELETE CASCADE;
  ALTER TABLE audit ADD FOREIGN KEY (device_id) REFERENCES device ON DELETE SET NULL;
  CREATE TABLE metric (LIKE metric_rows) PARTITION BY RANGE (at); CREATE TABLE metric_rest PARTITION OF metric DEFAULT;
  ${[10, 20].map((ago) => `CREATE TABLE metric_${ago} PARTITION OF metric FOR VALUES FROM ('${daysAgo(ago + 1)}') TO ('${daysAgo(ago - 1)}');`).join("")}
  INSERT INTO metric SELECT * FROM metric_rows WHERE NOT (owner = 3 AND id % 9 = 3);`;
const EVERY_ROW = NAMES.map(
  (name) => `SELECT '${name}' AS name, id, owner, to_jsonb(t) - 'changed_at' AS row FROM ${name} t`,
).join(" UNION ALL ");

test("every recipe leaves the rows that its SQL leaves, and the held ones, with only the grants that status asks for", async ({
  onTestFinished,
}) => {
  const files = await startWebhookReceiver();
  onTestFinished(files.stop);
  const lapse = await lapseForTest({
    worker: false,
    settings: { purgeTargets: { files: { webhook: files.settings } } },
  });
  const asOwner = (text: string) => query(asSuperuser(lapse.storeUrl()), text);
  const app = `${new URL(lapse.storeUrl()).username}_app`;
  await asOwner(`CREATE ROLE ${app}; GRANT CREATE ON SCHEMA public TO ${app}; SET ROLE ${app}; ${SCHEMA}`);
  const before = await asOwner(EVERY_ROW);
  await asOwner(`CREATE SCHEMA plain; SET search_path = plain; ${SCHEMA} ${NAMES.map((name) => `DELETE FROM ${name};`).join("")}
    ${NAMES.map((name) => `INSERT INTO ${name} TABLE public.${name};`).join("")} ${RECIPES.map(({ sql }) => sql).join("")}`);
  const plain = await asOwner(EVERY_ROW.replace(/FROM (\w+) t/g, "FROM plain.$1 t"));
  const expected = [...plain.filter(({ owner }) => owner !== 3), ...before.filter(({ owner }) => owner === 3)];
  const byTable = (rows) =>
    Object.groupBy(
      rows.toSorted((a, b) => a.id - b.id),
      ({ name }) => name,
    );
  expect(RECIPES).toHaveLength(23);
  for (const { specs } of RECIPES)
    expect(byTable(expected)[specs[0].table.name]).not.toEqual(byTable(before)[specs[0].table.name]);

  await lapse.hold("case", { subjects: { accounts: ["3"] } });
  // The last grant gives the whole of the owner's role, so that recipe comes last.
  for (const { title, sql, specs } of RECIPES) {
    for (const [index, spec] of specs.entries()) {
      const name = `${spec.table.name.replace("_", "-")}-${index}`;
      for (let attempt = 0, ready = { reason: "", message: "" }; ready.reason !== "InForce"; attempt++) {
        expect(attempt, `${title}: ${ready.message}`).toBeLessThan(4);
        for (const statement of statementsIn(ready.message)) await asOwner(statement);
        const table = { ...spec.table, subjects: { accounts: ["owner"] }, maxRowsPerSecond: 5000 + attempt };
        ready = await lapse.policy(name, { ...spec, table, guard: UNGUARDED }, { reason: null });
      }
    }
    const translations = await translateSql(`SET search_path = public; ${sql}`, {
      database: lapse.engine.stores.get("default").database,
      role: "lapse",
    });
    expect(translations, title).toHaveLength(specs.length);
    for (const { counts } of translations)
      expect(counts, title).toMatchObject({ agree: true, statement: expect.toSatisfy((rows) => rows > 0) });
  }
  await asOwner(`REVOKE ${app} FROM ${new URL(lapse.storeUrl()).username}`);
  lapse.startWorker();
  const without = ({ metric: _, ...rest }) => rest;
  await eventually(
    async () => expect(without(byTable(await asOwner(EVERY_ROW)))).toEqual(without(byTable(expected))) ?? true,
  );
  await asOwner(`GRANT ${app} TO ${new URL(lapse.storeUrl()).username}`);
  await eventually(async () => expect(byTable(await asOwner(EVERY_ROW))).toEqual(byTable(expected)) ?? true);
  expect((await lapse.sweep()).flatMap(({ errors }) => errors)).toEqual([]);
  expect(byTable(await asOwner(EVERY_ROW))).toEqual(byTable(expected));

  const keysOf = (rows) => rows.flatMap(({ row }) => row.object_key ?? row.cached_key ?? []);
  const purged = keysOf(before).filter((key) => !keysOf(expected).includes(key));
  await eventually(() => expect(files.purgedIds().sort()).toEqual(purged.sort()) ?? true);
  expect(await asOwner("SELECT to_regclass('metric_10') AS held, to_regclass('metric_20') AS free")).toEqual([
    { held: "metric_10", free: null },
  ]);
});
