import { describe, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { suggest } from "../../../../engine/sources/table/authoring/suggest.ts";
import { describeRelation, resolveTables } from "../../../../engine/sources/table/catalog/relations.sql.ts";
import { runLapse } from "../../../support/commands.ts";
import { databaseForFile, OLD, tenRows } from "./jobs.ts";

const jobs = databaseForFile(`
  ${tenRows("sale", "'new' AS state, 'x' AS note, n AS code")} CREATE TABLE sale_archive (LIKE sale);
  UPDATE sale SET code = NULL WHERE id = 1; CREATE UNIQUE INDEX ON sale (code);
  CREATE SCHEMA staging; ${tenRows("staging.sale")} DELETE FROM staging.sale WHERE id = 1;
  CREATE TABLE kept AS SELECT 2 AS id; CREATE TABLE staging.kept AS SELECT generate_series(3, 4) AS id;
  CREATE TABLE swapped (at timestamptz, id int); CREATE TABLE old_invoice (id int, at timestamptz, moved_at timestamptz); CREATE TABLE old_line (id int, at timestamptz, invoice_id int);
  ${tenRows("ev", "n % 2 AS run_id")} ${tenRows("login", "now()::timestamp + (n - 5.5) * interval '2 hours' AS ends_at")}
  ${tenRows("slot", "1 AS space")} ALTER TABLE slot DROP CONSTRAINT slot_pkey, ADD PRIMARY KEY (space, id);
  ${tenRows("ticket")} ${tenRows("memo", "n * 2 AS ticket_id")}
  ${tenRows("reply", "nullif(greatest(n - 6, 0), 0) AS parent")} ALTER TABLE reply ADD FOREIGN KEY (parent) REFERENCES reply ON DELETE CASCADE;
  ${tenRows("post", "CASE n WHEN 9 THEN 1 END AS parent, NULL::int AS quoted")}
  ALTER TABLE post ADD FOREIGN KEY (parent) REFERENCES post ON DELETE CASCADE, ADD FOREIGN KEY (quoted) REFERENCES post;
  ${tenRows("invoice")} ${tenRows("line", "n AS invoice_id")} ALTER TABLE line ADD FOREIGN KEY (invoice_id) REFERENCES invoice;
  ${tenRows("tax", "n AS line_id")} ALTER TABLE tax ADD FOREIGN KEY (line_id) REFERENCES line;
  ${tenRows("person")} ${tenRows("letter", "n AS sender, 11 - n AS reader")}
  ALTER TABLE letter ADD FOREIGN KEY (sender) REFERENCES person ON DELETE CASCADE, ADD FOREIGN KEY (reader) REFERENCES person;
  CREATE TABLE metric (LIKE ticket) PARTITION BY HASH (id);
  CREATE TABLE metric_0 PARTITION OF metric FOR VALUES WITH (MODULUS 2, REMAINDER 0);
  CREATE TABLE metric_1 PARTITION OF metric FOR VALUES WITH (MODULUS 2, REMAINDER 1); INSERT INTO metric TABLE ticket;
  ${tenRows("log")} CREATE TABLE log_more () INHERITS (log);
  ${tenRows("secret")} ${tenRows("secret_part", "n AS secret_id")} ALTER TABLE secret_part ADD FOREIGN KEY (secret_id) REFERENCES secret ON DELETE CASCADE;
  ALTER TABLE secret_part ENABLE ROW LEVEL SECURITY; ALTER TABLE secret ENABLE ROW LEVEL SECURITY;
  CREATE TYPE mood AS ENUM ('good', 'gone'); ${tenRows("member", "'good'::mood AS mood, 0 AS score, NULL::timestamptz AS left_at")}
  CREATE SEQUENCE alarm; CREATE FUNCTION upper(int) RETURNS text RETURN nextval('alarm');
  CREATE FUNCTION staging.now() RETURNS timestamptz RETURN to_timestamp(nextval('alarm'))`);

const PLAIN = `DELETE FROM sale WHERE ${OLD}`;
const batched = (tail: string, key = "id", table = "sale") =>
  `DELETE FROM ${table} WHERE (${key}) IN (SELECT ${key} FROM ${table} WHERE ${OLD} ${tail})`;
const agreeing = (rows: number, spec = {}) => ({ spec, counts: { statement: rows, policy: rows, agree: true } });
const refused = (words: string) => ({ refusal: expect.stringContaining(words) });
const noting = (words: string) => ({ notes: expect.arrayContaining([expect.stringContaining(words)]) });

/** Each case is a promise, a script, and what becomes of each of its statements. */
const cases = (all: [string, string, ...object[]][]) =>
  test.for(all)("%s", async ([, script, ...expected]) => expect(await jobs.translate(script)).toMatchObject(expected));

// biome-ignore format: one case to a line
describe("every part of a statement is accounted for", () => cases([
  ["an INSERT in a WITH query is refused", `WITH copied AS (INSERT INTO sale_archive TABLE sale) ${PLAIN}`, refused("INSERT")],
  ["an unused WITH query is refused", `WITH idle AS (SELECT 1) ${PLAIN}`, refused("idle")],
  ["a function around the rows is refused", `WITH gone AS (${PLAIN} RETURNING id) SELECT pg_notify('a', id::text) FROM gone`, refused("pg_notify")],
  ["so is one in RETURNING", `${PLAIN} RETURNING pg_notify('a', 'b')`, refused("pg_notify")],
  ["SELECT INTO is refused", `WITH gone AS (${PLAIN} RETURNING id) SELECT * INTO copy FROM gone`, refused("INTO")],
  ["a count around the rows is not", `WITH b AS (SELECT id FROM sale WHERE ${OLD} LIMIT 1), gone (n) AS (DELETE FROM sale WHERE id IN (TABLE b) RETURNING 1) SELECT count(*) FROM gone`, agreeing(4)],
  ["EXPLAIN deletes nothing", `EXPLAIN ${PLAIN}`, refused("EXPLAIN")],
  ["a cursor is refused", "DELETE FROM sale WHERE CURRENT OF rows", refused("CURRENT OF")],
  ["ONLY is refused where there are children", `DELETE FROM ONLY log WHERE ${OLD}`, refused("ONLY")],
  ["and kept where there are none", `DELETE FROM ONLY sale WHERE ${OLD}`, agreeing(4)],
  ["a cast that changes a value is refused", `UPDATE sale SET note = 'abc'::varchar(1) WHERE ${OLD}`, refused("cast")],
  ["so is one that only the column shows", `UPDATE sale SET note = '01'::int WHERE ${OLD}`, refused("note")],
  ["a cast to the column's type is kept", `UPDATE member SET mood = 'gone'::mood WHERE ${OLD}`, agreeing(4, { clear: { mood: "gone" } })],
  ["'now' is no constant", `UPDATE member SET left_at = 'now' WHERE ${OLD}`, refused("now()")],
  ["a cast in an age is not dropped", "DELETE FROM sale WHERE at < now() - '200 days'::varchar(2)::interval", agreeing(10)],
  ["a stamp at every run is refused", `UPDATE member SET score = 1, left_at = now() WHERE ${OLD}`, refused("every run")],
  ["a row that the job only stamps differs", `UPDATE member SET score = 0, left_at = now() WHERE ${OLD} AND left_at IS NULL`, { counts: { statement: 4, policy: 0, agree: false } }],
  ["comments, quotes and clock_timestamp() are read", `/* é */ DELETE FROM "sale" AS "where" -- where\n WHERE "where".note <> 'é;\n\t' AND at < clock_timestamp() - interval '30 days' -- end`, agreeing(4)],
  ["a fixed date gets a note with its age", `DELETE FROM sale WHERE at < '${new Date(Date.now() - 49.99 * 864e5).toISOString()}'`, { ...agreeing(4), ...noting("maxAge: 50d") }],
]));

// biome-ignore format: one case to a line
describe("only a constant limit on a unique key is batching", () => cases([
  ["a limit that counts is refused", batched("ORDER BY at LIMIT greatest(0, (SELECT count(*) FROM sale) - 8)"), refused("LIMIT")],
  ["LIMIT 0 is refused", batched("LIMIT 0"), refused("LIMIT")],
  ["OFFSET is refused", batched("ORDER BY at LIMIT 2 OFFSET 1"), refused("OFFSET")],
  ["DISTINCT ON is refused", batched("LIMIT 2").replace("SELECT", "SELECT DISTINCT ON (state)"), refused("DISTINCT ON")],
  ["a key that repeats is refused", batched("LIMIT 1000", "run_id", "ev"), refused("unique")],
  ["a key that may be NULL is refused", batched("LIMIT 1000", "code"), refused("NULL")],
  ["a key is not unique across inheritance", batched("LIMIT 5", "id", "log"), refused("unique")],
  ["ctid repeats across partitions", batched("LIMIT 5", "ctid", "metric"), refused("tableoid")],
  ["with tableoid it does not", batched("LIMIT 1", "tableoid, ctid", "metric"), agreeing(4)],
  ["another column under the key's name is no batch", `DELETE FROM sale WHERE id IN (SELECT code AS id FROM sale WHERE ${OLD} LIMIT 2)`, refused("LIMIT")],
  ["a key of two columns is one", batched("LIMIT 1", "space, id", "slot"), { ...agreeing(4, { maxAge: "30d" }), ...noting("without its LIMIT 1") }],
  ["brackets change nothing", `DELETE FROM ONLY (sale) WHERE id IN ((SELECT id FROM sale WHERE ${OLD}) LIMIT 1)`, agreeing(4)],
  ["a batch may have a join", `DELETE FROM memo WHERE id IN (SELECT m.id FROM memo m JOIN ticket t ON t.id = m.ticket_id WHERE t.${OLD} LIMIT 1 FOR UPDATE OF m SKIP LOCKED)`, agreeing(2)],
  ["or an outer join", "DELETE FROM memo WHERE id IN (SELECT m.id FROM memo m LEFT JOIN ticket t ON t.id = m.ticket_id WHERE t.id IS NULL LIMIT 1)", agreeing(5)],
  ["which has to say ON", "DELETE FROM memo WHERE id IN (SELECT m.id FROM memo m LEFT JOIN ev USING (id) WHERE id > 5 LIMIT 1)", refused("with ON")],
  ["a test may be repeated outside the batch", `${batched("LIMIT 1")} AND ${OLD}`, agreeing(4)],
  ["a new one may stall it", `${batched("LIMIT 1")} AND id > 1`, refused("same batch")],
  ["so may an UPDATE that picks its rows again", `UPDATE sale SET note = NULL WHERE id IN (SELECT id FROM sale WHERE ${OLD} LIMIT 1)`, refused("same batch")],
  ["an unordered limit on another table is refused", `DELETE FROM memo WHERE ticket_id IN (SELECT id FROM ticket WHERE ${OLD} LIMIT 1)`, refused("ORDER BY")],
]));

// biome-ignore format: one case to a line
describe("a script's settings and transactions count", () => cases([
  ["search_path names the table", `SET search_path TO staging; ${PLAIN}`, agreeing(3, { name: "staging.sale" })],
  ["and the tables in subqueries", `SELECT set_config('search_path', 'staging', false); DELETE FROM public.sale WHERE ${OLD} AND id NOT IN (SELECT id FROM kept)`, agreeing(2, { condition: expect.stringContaining("staging.kept") })],
  ["SET LOCAL ends with its transaction", `BEGIN; SET LOCAL search_path = staging; ${PLAIN}; COMMIT; ${PLAIN}`, agreeing(3), agreeing(4)],
  ["outside one it is in doubt", `SET LOCAL search_path = staging; ${PLAIN}`, refused("SET LOCAL")],
  ["RESET ends a setting", `SET search_path = staging; ${PLAIN}; RESET ALL; ${PLAIN}`, agreeing(3), agreeing(4)],
  ["ROLLBACK undoes a statement", `BEGIN; ${PLAIN}; ROLLBACK`, refused("ROLLBACK")],
  ["a savepoint undoes what follows it", `BEGIN; SAVEPOINT a; SET search_path = staging; ${PLAIN}; ROLLBACK TO a; ${PLAIN}; COMMIT`, refused("ROLLBACK"), agreeing(4)],
  ["a transaction has to end", `BEGIN; ${PLAIN}`, refused("COMMIT")],
  ["and be able to write", `BEGIN READ ONLY; ${PLAIN}; COMMIT`, refused("READ ONLY")],
  ["keys that are turned off are refused", `SET session_replication_role = replica; ${PLAIN}; SET session_replication_role = origin; DELETE FROM ticket WHERE ${OLD}`, refused("session_replication_role"), agreeing(4)],
  ["so is a setting that is computed", `SELECT set_config('search_path', lower('STAGING'), false); ${PLAIN}`, refused("Statement 1"), refused("set_config")],
  ["a zone becomes the clock's", "SET TIME ZONE 'America/New_York'; DELETE FROM login WHERE ends_at < now()", agreeing(3, { clock: { timeZone: "America/New_York" } })],
  ["a condition cannot have it", "SET TIME ZONE 'Asia/Tokyo'; DELETE FROM sale WHERE at::date < current_date", refused("TimeZone")],
  ["nor an order of day and month", "SET DateStyle = 'ISO, DMY'; DELETE FROM sale WHERE at < '01/02/2020'", refused("DateStyle")],
  ["a column's type need not be on the path", `SET search_path = staging; UPDATE public.member SET mood = 'gone' WHERE ${OLD}`, agreeing(4)],
  ["time-outs and VACUUM change no row", `SET lock_timeout = '1s'; SET LOCAL work_mem = '1GB'; ${PLAIN}; VACUUM sale`, agreeing(4)],
]));

const LINES = `DELETE FROM line WHERE invoice_id IN (SELECT id FROM invoice WHERE ${OLD})`;
const [TAXES, INVOICES] = [
  `DELETE FROM tax WHERE line_id IN (${LINES.replace("DELETE", "SELECT id")})`,
  `DELETE FROM invoice WHERE ${OLD}`,
];

// biome-ignore format: one case to a line
describe("keys and the order of statements count", () => cases([
  ["a table that cascades to itself is listed", `DELETE FROM reply WHERE ${OLD}`, agreeing(4, { cascade: ["public.reply"] })],
  ["with a NO ACTION key too it is not, and the blocked row differs", `DELETE FROM post WHERE ${OLD}`, { spec: expect.not.objectContaining({ cascade: ["public.post"] }), counts: { statement: 4, policy: 3, agree: false } }],
  ["a job that a key would stop does not agree", INVOICES, { counts: { policy: 0, agree: false }, ...noting("line_invoice_id_fkey") }],
  ["nor one where the policy would go through that key", `DELETE FROM person WHERE ${OLD}`, { counts: { policy: 4, agree: false }, ...noting("letter_reader_fkey") }],
  ["rows that the job removes first block nothing", `DELETE FROM tax WHERE ${OLD}; DELETE FROM line WHERE ${OLD}`, agreeing(4), agreeing(4)],
  ["children and grandchildren go first", `${TAXES}; ${LINES}; ${INVOICES}`, { spec: { children: [{ table: "public.tax" }] }, counts: { agree: true, children: [{ statement: 4, policy: 4 }] } }, agreeing(4)],
  ["a statement that reads deleted rows is refused", `DELETE FROM ticket WHERE ${OLD}; DELETE FROM memo WHERE ticket_id IN (SELECT id FROM ticket WHERE ${OLD})`, agreeing(4), refused("statement 1")],
  ["so is one whose children another statement orphans", `DELETE FROM ticket WHERE id = 2; DELETE FROM memo WHERE ticket_id IN (SELECT id FROM ticket WHERE ${OLD}); DELETE FROM ticket WHERE ${OLD}`, agreeing(1), refused("statement 3"), refused("statement 1")],
  ["a statement that takes orphans is not", `DELETE FROM ticket WHERE ${OLD}; DELETE FROM memo WHERE ticket_id NOT IN (SELECT id FROM ticket)`, agreeing(4), { ...agreeing(5), ...noting("before statement 1") }],
  ["an UPDATE that spares rows is not raced", `UPDATE sale SET state = 'kept' WHERE id < 3; ${PLAIN} AND state = 'new'`, agreeing(2), refused("state")],
  ["nor is one that takes rows out of a cascade", `UPDATE secret_part SET secret_id = NULL WHERE id = 1; DELETE FROM secret WHERE ${OLD}`, agreeing(1), refused("secret_id")],
  ["nothing agrees after a refused statement on its table", `INSERT INTO sale_archive TABLE sale; ${PLAIN}`, refused("INSERT"), expect.not.objectContaining({ counts: expect.anything() })],
]));

test("the connecting role's own search_path names the tables", async () => {
  expect(await jobs.translateWith("search_path = staging", `${PLAIN} AND id IN (SELECT id FROM kept)`)).toMatchObject([
    agreeing(2, { name: "staging.sale" }),
  ]);
});

test("a zone that a policy cannot name is refused, and never taken for UTC", async () => {
  expect(await jobs.translateWith("TimeZone = 'EST5EDT'", "DELETE FROM login WHERE ends_at < now()")).toMatchObject([
    refused("EST5EDT"),
  ]);
});

test("a role whose statements fire no foreign key is refused", async () => {
  expect(await jobs.translateWith("session_replication_role = replica", PLAIN)).toMatchObject([refused("replica")]);
});

test("SET ROLE brings that role's schema and its row security", async () => {
  const role = `${jobs.owner}_job`;
  await jobs.asSuperuser(`CREATE ROLE ${role} ROLE ${jobs.owner}; CREATE SCHEMA AUTHORIZATION ${role};
    GRANT SELECT ON secret TO ${role}; SET ROLE ${role}; ${tenRows("sale")} RESET ROLE`);
  expect(await jobs.translate(`SET ROLE ${role}; ${PLAIN}; DELETE FROM secret WHERE ${OLD}`)).toMatchObject([
    agreeing(4, { name: `${role}.sale` }),
    refused("Row security"),
  ]);
});

test("a function of the user's that the job's text would call is refused, and not run", async () => {
  expect(await jobs.translate(`${PLAIN} AND upper(note) = 'X'`)).toMatchObject([refused("upper(integer)")]);
  expect(await jobs.translate(`SET search_path = staging, pg_catalog; ${PLAIN}`)).toMatchObject([refused("now()")]);
  expect(await jobs.translate(PLAIN.replace("now", "staging.now"))).toMatchObject([refused("staging.now")]);
  expect(await jobs.sql("SELECT is_called FROM alarm")).toEqual([{ is_called: false }]);
});

test("with no database, what cannot be checked is refused or named", async () => {
  const offline = (script: string) => jobs.translate(script, { database: null });
  expect(await offline(`SET search_path = staging; ${PLAIN}`)).toMatchObject([{ spec: { name: "staging.sale" } }]);
  expect(await offline(`SET search_path = a, b; ${PLAIN}`)).toMatchObject([refused("--database-url")]);
  expect(await offline(`SET TIME ZONE 'Asia/Tokyo'; ${PLAIN}`)).toMatchObject([refused("--database-url")]);
  expect(await offline(batched("LIMIT 5"))).toMatchObject([noting("id is unique")]);
  expect(await offline("DELETE FROM sale WHERE at < DATE '2020-01-01'")).toMatchObject([noting("maxAge")]);
});

test("the printed grants let the role see every row of a table with row security", async () => {
  const role = `${jobs.owner}_lapse`;
  await jobs.asSuperuser(`CREATE ROLE ${role} LOGIN`);
  const [{ statements }] = await jobs.translate(`DELETE FROM secret WHERE ${OLD}`, { role });
  const drafts = await suggest(jobs.open(jobs.url), role, 99);
  expect(drafts.find(({ table }) => table === "public.secret").statements).toContain(`ALTER ROLE ${role} BYPASSRLS;`);
  await jobs.asSuperuser(statements.join(""));
  const database = jobs.open(jobs.url.replace(/\/\/[^@]+@/, `//${role}@`));
  for (const oid of await resolveTables(database, ["secret", "secret_part"]))
    expect(await describeRelation(database, oid)).toMatchObject({ canDelete: true, canLock: true, hidesRows: false });
});

test("in a file, a refusal names its statement, the others are drafted, and the exit code is 1", async () => {
  const script = `${PLAIN};\nTRUNCATE kept;\nDELETE FROM ticket WHERE ${OLD};`;
  const run = (...flags: string[]) => runLapse(["suggest", "--database-url", jobs.url, "--from-sql", script, ...flags]);
  const [text, json] = await Promise.all([run(), run("-o", "json")]);
  expect(parseAllDocuments(text.stdout).map((each) => each.toJS().metadata.name)).toEqual(["sale", "ticket"]);
  expect(text.stdout).toContain("# Not drafted: Statement 2, line 2 (TRUNCATE kept)");
  expect(text.stdout.match(/They agree/g)).toHaveLength(2);
  expect(JSON.parse(json.stdout).map(({ table }) => table)).toEqual(["public.sale", "public.ticket"]);
  expect(json.output).toContain("Statement 2, line 2 (TRUNCATE kept)");
  expect([text.code, json.code]).toEqual([1, 1]);
});

const moving = (insert: string, write = PLAIN) => `WITH moved AS (${write} RETURNING *) INSERT INTO ${insert}`;
const COPY = `INSERT INTO sale_archive SELECT * FROM sale WHERE ${OLD}`;
const TO_ARCHIVE = { archive: { table: "public.sale_archive" } };
const OF_OLD_INVOICES = `line WHERE invoice_id IN (SELECT id FROM invoice WHERE ${OLD})`;

// biome-ignore format: one case to a line
describe("a job that keeps a copy becomes an archive", () => cases([
  ["in one statement", moving("sale_archive SELECT * FROM moved"), agreeing(4, TO_ARCHIVE)],
  ["in batches, with its columns named", moving("sale_archive (id, at, state, note, code) TABLE moved", batched("LIMIT 2")), agreeing(4, TO_ARCHIVE)],
  ["as an INSERT and then the same DELETE", `BEGIN; ${COPY}; ${PLAIN}; COMMIT`, agreeing(4, TO_ARCHIVE)],
  ["with its children", `INSERT INTO old_invoice SELECT * FROM invoice WHERE ${OLD}; INSERT INTO old_line SELECT * FROM ${OF_OLD_INVOICES}; DELETE FROM ${OF_OLD_INVOICES}; DELETE FROM invoice WHERE ${OLD}`, { spec: { archive: { table: "public.old_invoice", dependents: { "public.line": "public.old_line" } } } }],
  ["rows that it cascades to get an archive too", moving("old_invoice TABLE moved", `DELETE FROM secret WHERE ${OLD}`), { ...noting("secret_part with no copy"), statements: expect.arrayContaining([expect.stringMatching(/^CREATE TABLE .*secret_part_archive/)]) }],
  ["not if the DELETE takes other rows", `${COPY} AND id > 1; ${PLAIN}`, refused("INSERT"), noting("Statement 1 is refused")],
  ["nor if the rows are changed in between", `${COPY}; UPDATE sale SET note = NULL WHERE id = 1; ${PLAIN}`, refused("INSERT"), {}, noting("Statement 1 is refused")],
  ["nor if it keeps only some", moving("sale_archive SELECT * FROM moved WHERE id > 1"), refused("only some")],
  ["nor if a column is left out", moving("sale_archive (id, at) SELECT id, at FROM moved"), refused("every column")],
  ["nor if columns go by another order", moving("swapped TABLE moved", `DELETE FROM ticket WHERE ${OLD}`), refused("its own name")],
  ["nor if a value is worked out", moving("old_invoice SELECT *, now() FROM moved", `DELETE FROM ticket WHERE ${OLD}`), refused("a default")],
  ["nor if a conflict drops a row", `${COPY} ON CONFLICT DO NOTHING; ${PLAIN}`, refused("statement 2"), refused("ON CONFLICT")],
  ["nor if only the children are kept", `${moving("old_line TABLE moved", `DELETE FROM ${OF_OLD_INVOICES}`)}; DELETE FROM invoice WHERE ${OLD}`, refused("statement 2"), refused("all its tables or none")],
  ["nor if another statement could get there first", `${moving("sale_archive TABLE moved")}; DELETE FROM sale WHERE state = 'new'`, refused("one of them archives"), refused("one of them archives")],
]));

test("with no database, a move is drafted and its columns are said to be unchecked", async () => {
  expect(await jobs.translate(moving("sale_archive TABLE moved"), { database: null })).toMatchObject([
    { spec: TO_ARCHIVE, ...noting("every column by its name") },
  ]);
});
