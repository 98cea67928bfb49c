import * as fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { translateSql } from "../../../engine/sources/table/authoring/fromSql/fromSql.ts";
import { describeRelation, resolveTables } from "../../../engine/sources/table/catalog/relations.sql.ts";
import { Unusable } from "../../../engine/sources/table/catalog/requirements.ts";
import { beginInspecting } from "../../../engine/sources/table/plan/selection.ts";
import { AGGREGATES, FUNCTIONS, ROW_FUNCTIONS } from "../../../engine/sources/table/sql/allowed.ts";
import { compile } from "../../../engine/sources/table/sql/compile.ts";
import { checkSql } from "../../../engine/sources/table/sql/expression.ts";
import { runLapse } from "../../support/commands.ts";
import { asSuperuser, query } from "../../support/postgres.ts";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { tableSpec } from "./tables.ts";

const lapse = lapseForFile({ worker: false });
const database = () => lapse.engine.stores.get("default").database;

// Whatever a policy may not reach moves this sequence, which no rollback moves back.
beforeAll(async () => {
  await query(asSuperuser(lapse.storeUrl()), "CREATE EXTENSION citext");
  await lapse.sql(`CREATE SEQUENCE alarm;
    CREATE TABLE item AS SELECT n AS id, nullif(n % 5, 4) AS a, nullif(n % 3, 2) AS g, (ARRAY['x', 'X', 'it''s \\ é', NULL])[n % 4 + 1] AS s,
      now() - n * interval '1 day' AS at, ARRAY[n % 2, 3] AS list, jsonb_build_object('k', n % 3) AS j, 'X'::citext AS mail FROM generate_series(1, 18) n;
    ALTER TABLE item ADD PRIMARY KEY (id);
    CREATE TABLE other AS SELECT n AS id, nullif(n % 4, 3) AS b FROM generate_series(1, 6) n;
    CREATE TABLE theirs (id int, at timestamptz);
    CREATE TABLE hidden (id int); ALTER TABLE hidden ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE VIEW seen AS SELECT nextval('alarm')::int AS id;
    CREATE FUNCTION trap(item) RETURNS int RETURN nextval('alarm');
    CREATE FUNCTION lower(int) RETURNS int RETURN nextval('alarm');
    CREATE FUNCTION trap(int, text) RETURNS int RETURN nextval('alarm');
    CREATE OPERATOR + (LEFTARG = int, RIGHTARG = text, FUNCTION = trap);
    CREATE DOMAIN checked AS int CHECK (nextval('alarm') > 0)`);
  await lapse.policy("theirs", tableSpec({ name: "theirs" }), { namespace: "elsewhere" });
});

/** Runs `use` with the printed SQL, in a transaction that is undone. Returns the refusal if there is one. */
function withCompiled(text: string, use = async (_tx, _sql: string) => {}) {
  return database().transaction(
    async (tx) => {
      const table = await describeRelation(tx, (await resolveTables(tx, ["item"]))[0]);
      const compiling = { ...(await beginInspecting(tx, "chat")), table, writes: "rows" as const };
      const compiled = await compile(compiling, "condition", text).catch((error) =>
        error instanceof Unusable ? error : Promise.reject(error),
      );
      if (compiled instanceof Unusable) return compiled;
      await tx.query("SAVEPOINT trial");
      await use(tx, compiled.sql);
      await tx.query("ROLLBACK TO trial");
    },
    { statement: 15_000, lock: 5000 },
  );
}

const HOSTILE = [
  "item.trap",
  "(item).trap",
  "trap(item)",
  "lower(1)",
  "public.lower(1)",
  "(1 + 'a'::text)",
  "(1 OPERATOR(public.+) 'a'::text)",
  "1::checked",
  "nextval('alarm')",
  "(SELECT id FROM seen)",
  "(SELECT max(id) FROM theirs)",
  "(SELECT max(id) FROM hidden)",
  "(SELECT count(*) FROM lapse.holds)",
  "(SELECT count(*) FROM pg_catalog.pg_class)",
  "(SELECT last_value FROM alarm)",
  "(SELECT 1 FROM other LIMIT 1 FOR UPDATE)",
  "$1",
  "random()",
  "length(current_setting('port'))",
  "length(pg_read_file('postmaster.pid'))",
  "length(query_to_xml('SELECT 1', true, true, '')::text)",
  "(WITH gone AS (DELETE FROM other RETURNING 1) SELECT 1)",
  "'alarm'::regclass::int",
  "(SELECT 1 FROM trap(1, 'a'))",
  "length(current_user)",
  "(SELECT count(*) FROM other TABLESAMPLE system (50))",
  "(mail = 'x')::int",
  "xmin::text::int",
  "(SELECT 1 INTO made)",
];

const pick = (...options: string[]) => fc.constantFrom(...options);
/** Fills a template with generated parts. It adds no brackets, so that precedence is tested too. */
const form = (strings, ...parts) => fc.tuple(...parts).map((values) => String.raw({ raw: strings }, ...values));

function grammar(extraNumbers: string[]) {
  return fc.letrec((tie) => {
    const [number, text, truth] = [tie("number"), tie("text"), tie("truth")];
    const options = { maxDepth: 3, depthIdentifier: "sql" };
    return {
      number: fc.oneof(
        options,
        pick(
          "a",
          "item.g",
          '"id"',
          "0",
          "-1",
          "2",
          "NULL::int",
          "list[1]",
          "(j->>'k')::int",
          "1.5::int",
          ...extraNumbers,
        ),
        form`${number} ${pick("+", "-", "*", "/")} ${number}`,
        form`(${number} - ${number})`,
        form`- ${number}`,
        form`${pick("coalesce", "nullif", "greatest", "least")}(${number}, ${number})`,
        form`CASE WHEN ${truth} THEN ${number} ELSE ${number} END`,
        form`CASE ${number} WHEN 1 THEN ${number} END`,
        form`length(${text})`,
        form`(SELECT ${pick("count(*)", "max(b)", "count(DISTINCT b) FILTER (WHERE id > 2)")} FROM other WHERE b <> ${number})::int`,
        form`(SELECT b AS a FROM other t WHERE t.id > ${number} ORDER BY a ${pick("DESC NULLS LAST", "ASC")} LIMIT 1 OFFSET 1)`,
      ),
      text: fc.oneof(
        options,
        pick("s", "'it''s \\ é'", "E'\\\\'", "$$x$$", "mail::text"),
        form`${pick("lower", "trim")}(${text})`,
        form`(${text} || ${number}::text)`,
      ),
      truth: fc.oneof(
        options,
        pick(
          "true",
          "at < now() - interval '5' day",
          "extract(day FROM now() - at) > 7",
          "j ? 'k'",
          "list[1:1] @> '{1}'",
        ),
        form`${number} ${pick("=", "<>", "<", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")} ${number}`,
        form`${truth} ${pick("AND", "OR")} ${truth}`,
        form`NOT ${truth}`,
        form`(${truth}) ${pick("IS NULL", "IS NOT TRUE", "= false")}`,
        form`${number} ${pick("IN", "NOT IN")} (${number}, 2)`,
        form`${number} ${pick("BETWEEN", "NOT BETWEEN SYMMETRIC")} 2 AND ${number}`,
        form`${text} ${pick("=", "LIKE", "NOT ILIKE", "SIMILAR TO", 'COLLATE "C" <')} ${text}`,
        form`${number} ${pick("= ANY", "< ALL")} (${pick("list", "ARRAY[1, a]", "SELECT b FROM other UNION SELECT 7", "SELECT e FROM unnest(list) e")})`,
        form`EXISTS (SELECT * FROM other ${pick("JOIN", "LEFT JOIN")} (SELECT id, b AS c FROM other) q1 USING (id) WHERE c = ${number} AND ${truth})`,
        form`(a, g) < (${number}, 1)`,
      ),
    };
  }).truth;
}

async function idsOf(tx, from: string, condition: string) {
  await tx.query("SAVEPOINT one");
  const found = await tx
    .query(`SELECT id FROM ${from} WHERE ${condition} ORDER BY id`)
    .catch(async () => void (await tx.query("ROLLBACK TO one")));
  return found?.map(({ id }) => id);
}

test("what is accepted selects the rows that Postgres selects for the original text", async () => {
  let compared = 0;
  await fc.assert(
    fc.asyncProperty(grammar([]), async (text) => {
      const refusal = await withCompiled(text, async (tx, sql) => {
        const theirs = await idsOf(tx, "item", text);
        compared += Number(theirs !== undefined);
        expect(await idsOf(tx, "item t", sql)).toEqual(theirs);
      });
      if (refusal) await expect(lapse.sql(`SELECT ${text} FROM item`), refusal.message).rejects.toThrow();
    }),
    { numRuns: 250 },
  );
  expect(compared).toBeGreaterThan(150);
});

test("wherever something that is not allowed stands, it is refused, and nothing of it runs", async () => {
  const anywhere = fc
    .tuple(grammar(Array(12).fill("(@)")), fc.constantFrom(...HOSTILE))
    .filter(([text]) => text.includes("(@)"));
  const refused = async (text: string) => void expect(await withCompiled(text), text).toBeInstanceOf(Unusable);
  for (const hostile of HOSTILE) await refused(`${hostile} > 0`);
  await fc.assert(
    fc.asyncProperty(anywhere, ([text, hostile]) => refused(text.replaceAll("(@)", () => `(${hostile})`))),
    { numRuns: 100 },
  );
  for (const text of [
    "true; DROP TABLE other",
    "true UNION SELECT",
    "true) OR (true",
    "true ORDER BY 1",
    "max(a) > 0",
    "a",
    "-- nothing",
  ])
    await refused(text);
  expect(await lapse.sql("SELECT is_called FROM alarm")).toEqual([{ is_called: false }]);
});

test("no function on the list, and no built-in operator, is volatile", async () => {
  const names = [...FUNCTIONS, ...AGGREGATES, ...ROW_FUNCTIONS.keys()];
  const found = await lapse.sql(
    `SELECT proname, provolatile FROM pg_proc f WHERE pronamespace = 'pg_catalog'::regnamespace
        AND (proname = ANY($1) OR f.oid IN (SELECT oprcode FROM pg_operator WHERE oid < 16384))`,
    [names],
  );
  expect(found.filter(({ provolatile }) => provolatile === "v")).toEqual([]);
  const missing = names.filter((name) => !found.some(({ proname }) => proname === name));
  const isOld = (await lapse.count("pg_settings WHERE name = 'server_version_num' AND setting < '170000'")) === 1;
  expect(missing).toEqual(isOld ? ["uuid_extract_timestamp"] : []);
});

test("a user's operator that IN would call unasked stops every expression", async ({ onTestFinished }) => {
  await lapse.sql(`CREATE FUNCTION same(int, text) RETURNS boolean RETURN nextval('alarm') > 0;
    CREATE OPERATOR = (LEFTARG = int, RIGHTARG = text, FUNCTION = same)`);
  onTestFinished(() => lapse.sql("DROP FUNCTION same CASCADE"));
  expect((await withCompiled("a IN (s)")).message).toContain("its own operator =(integer,text)");
});

test("a condition that reads its own table is refused, or takes no more row by row than one DELETE does", async () => {
  const filter = pick("n.g = item.g", "n.g = item.g AND n.id > item.id", "n.a = item.id", "n.a < item.a", "n.a > 0");
  const compare = pick(">=", "<", "=", "<=");
  const reading = fc.oneof(
    form`EXISTS (SELECT FROM item n WHERE ${filter})`,
    form`(SELECT ${pick("count(*)", "max(n.a)", "min(n.a)", "sum(n.a)")} FROM item n WHERE ${filter}) ${compare} ${pick("2", "a")}`,
    form`a ${compare} ${pick("ANY", "ALL", "")} (SELECT ${pick("n.a", "max(n.a)", "min(n.id)")} FROM item n WHERE ${filter} ${pick("", "ORDER BY 1 LIMIT 1")})`,
    form`id IN (SELECT n.id FROM item n WHERE ${filter} ORDER BY ${pick("n.id DESC", "n.a", "n.a, n.id")} ${pick("LIMIT 2", "OFFSET 2")})`,
    form`${pick("id", "a")} IN (SELECT ${pick("max(id)", "min(a)")} FROM item GROUP BY g)`,
    form`EXISTS (SELECT FROM other LEFT JOIN item n ON n.id = other.id WHERE n.id IS NULL)`,
  );
  const signed = form`${pick("", "NOT ")}${reading}`;
  const outcomes = { accepted: 0, refused: 0 };
  const texts = fc.oneof(
    signed,
    form`${pick("", "NOT ")}(${signed} ${pick("AND", "OR")} ${fc.oneof(signed, pick("g = 1"))})`,
  );
  await fc.assert(
    fc.asyncProperty(texts, pick("id", "id DESC", "md5(id::text)"), async (text, order) => {
      const refusal = await withCompiled(text, async (tx, sql) => {
        const allowed = await idsOf(tx, "item", text);
        if (!allowed) return;
        await tx.query(
          `DO $do$ BEGIN LOOP DELETE FROM item WHERE id = (SELECT id FROM item t WHERE ${sql} ORDER BY ${order} LIMIT 1); EXIT WHEN NOT FOUND; END LOOP; END $do$`,
        );
        expect(allowed).toEqual(
          expect.arrayContaining(await idsOf(tx, "generate_series(1, 18) id", "id NOT IN (SELECT id FROM item)")),
        );
      });
      outcomes[refusal ? "refused" : "accepted"]++;
    }),
    { numRuns: 250 },
  );
  expect(Math.min(outcomes.accepted, outcomes.refused)).toBeGreaterThan(30);
  for (const text of [
    "id NOT IN (SELECT id FROM item n WHERE n.g = item.g ORDER BY at DESC, id LIMIT 10)",
    "id NOT IN (SELECT max(id) FROM item GROUP BY g)",
  ])
    expect(await withCompiled(text)).toBeUndefined();
});

test("offline, a refusal names its position, and the limits are refused before anything deep is built", async () => {
  const problem = async (condition: string) =>
    (await checkSql({ name: "item", condition } as never, "rows"))[0]?.message;
  expect(await problem("s = 'é' AND pg_sleep(1) IS NULL")).toMatch(/pg_sleep .*at character 13/);
  expect(await problem("'é' = s s")).toMatch(/syntax error .*at character 9/);
  expect(await problem("a = 1 AND\u00a0s IS NULL")).toContain("no-break space");
  expect(await problem("s = 'a\u00a0b'")).toBeUndefined();
  expect(await problem("i.a = 1")).toContain("The policy's own is item");
  expect(await problem("NOT EXISTS (SELECT FROM item c WHERE c.a = item.id)")).toContain(
    "reads the policy's own table",
  );
  for (const deep of [
    `${"(".repeat(2000)}true${")".repeat(2000)}`,
    `${"NOT ".repeat(1000)}true`,
    `1${"+1".repeat(2000)}>0`,
  ])
    expect(await problem(deep)).toMatch(/deeper than the limit|cannot be parsed/);
  expect(await problem(`s = '${"x".repeat(5000)}'`)).toContain("limit of 4096");
  expect(await problem("a > 1 -- a comment\r\n;")).toBeUndefined();
});

test("a job's SQL gives the same policy however it is batched or spelt", async () => {
  const old = "at < now() - interval '1 day'";
  const spellings = [
    `\r\nBEGIN; delete from ITEM i where NOW() - '24 hours'::interval > i.at; COMMIT; -- nightly`,
    `DELETE FROM item WHERE now() - at > interval '1 day'`,
    `DELETE FROM item WHERE at + interval '1d' <= current_timestamp`,
    `DELETE FROM item WHERE ctid = ANY (ARRAY(SELECT ctid FROM item WHERE ${old} LIMIT 5))`,
    `WITH batch AS (SELECT id FROM item WHERE ${old} LIMIT 5 FOR UPDATE) DELETE FROM item USING batch WHERE item.id = batch.id`,
    `WITH batch AS (SELECT id FROM item WHERE ${old} LIMIT 5), gone AS (DELETE FROM item WHERE id IN (SELECT id FROM batch) RETURNING 1) SELECT count(*) FROM gone`,
  ];
  for (const sql of spellings)
    expect((await translateSql(sql))[0].spec, sql).toEqual({
      name: "public.item",
      clock: { column: "at" },
      maxAge: "1d",
      subjects: {},
    });
  const [renamed] = await translateSql(
    "DELETE FROM item i WHERE EXISTS (SELECT FROM item WHERE item.g = i.g AND item.id > i.id)",
  );
  expect(renamed.spec.condition).toBe(
    "EXISTS (SELECT FROM item other1 WHERE other1.g = item.g AND other1.id > item.id)",
  );
  const refusals = {
    "DELETE FROM item": "every row",
    "UPDATE item SET a = a + 1 WHERE g = 1": "only to a constant",
    "DROP TABLE item": "dropPartitions",
    "SELECT 1": "DELETE or UPDATE",
  };
  for (const [sql, words] of Object.entries(refusals)) await expect(translateSql(sql)).rejects.toThrow(words);
});

test("`suggest --from-sql` prints a valid policy, and says when the statement would take other rows", async () => {
  await lapse.sql(
    "CREATE TABLE visit (id int, day date); INSERT INTO visit VALUES (1, current_date - 3), (2, current_date - 2), (3, '1900-01-01')",
  );
  const { code, stdout } = await lapse.cli(
    "suggest",
    "--from-sql",
    "SET search_path = public; DELETE FROM visit WHERE day < now() - interval '3 days'",
  );
  expect(stdout).toContain("the statement would take 2 rows now, and this policy 1. They do NOT agree: 1 rows differ.");
  expect(code).toBe(1);
  const file = `${lapse.folder}/visit.yaml`;
  (await import("node:fs")).writeFileSync(file, stdout.replace("subjects:", "condition: random() < 1\n    subjects:"));
  expect((await runLapse(["validate", file])).output).toMatch(
    /visit.yaml:\d+: spec.table.condition: The function random .* character 1/,
  );
  expect(await lapse.count("visit")).toBe(3);
});
