// A table with no keys or triggers has its window deleted before the verdict is asked. Nothing of that may show.
import { expect, onTestFinished, test } from "vitest";
import { Reaper } from "../../../engine/expiry/reaper.ts";
import { connect } from "../../support/postgres.ts";
import { eventually } from "../../support/processes.ts";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { MANY_OTHERS, OLD, tablesForTest, tableTenant } from "./tables.ts";

const lapse = lapseForFile();
const BY_OWNER = { subjects: { accounts: ["owner"] } };
const items = (
  rows: number,
) => `CREATE TABLE item (id int PRIMARY KEY, at timestamptz, owner text); CREATE INDEX ON item (at);
  INSERT INTO item SELECT n, ${OLD} + n * interval '1 second', 'user-' || n % 1000 FROM generate_series(1, ${rows}) n;`;

async function receiptsIn(namespace: string) {
  const text = `SELECT coalesce(sum((detail->>'records')::int), 0)::int AS records, coalesce(sum(length(receipts)) / 16, 0)::int AS receipts
    FROM lapse.audit WHERE namespace = $1 AND kind = 'receipt'`;
  return (await lapse.sql(text, [namespace]))[0];
}

test("the verdict vetoes a window with a held row that SQL did not leave out, and every other row gets one receipt", async () => {
  const tenant = await tableTenant(lapse, items(20_000));
  await tenant.hold(["user-7", "USER-700", ...MANY_OTHERS]);
  await tenant.expire(BY_OWNER);
  await tenant.expectStatus({ due: 0, held: 40 });
  expect(await tenant.sql("SELECT owner, count(*)::int FROM item GROUP BY 1 ORDER BY 1")).toEqual([
    { owner: "user-7", count: 20 },
    { owner: "user-700", count: 20 },
  ]);
  expect(await receiptsIn(tenant.namespace)).toEqual({ records: 19_960, receipts: 19_960 });
  expect((await tenant.cli("explain", "12345")).stdout).toMatch(/destroyed/i);
});

test("each row's receipt has its own lag", async () => {
  const tenant = await tableTenant(lapse, items(0));
  await tenant.expire({ maxAge: "0s" }, { suspend: true });
  await tenant.expire({ maxAge: "0s" });
  await lapse.stopWorker();
  await tenant.sql("INSERT INTO item VALUES (1, now()), (2, now() + interval '1 second')");
  await eventually(async () => (await tenant.ids("item WHERE at < now()")).length === 2);
  lapse.startWorker();
  await tenant.expectLeft([]);
  const lagOf = async (id: string) => JSON.parse((await tenant.cli("explain", id, "-o", "json")).stdout)[0].lagSeconds;
  expect((await lagOf("1")) - (await lagOf("2"))).toBeCloseTo(1, 2);
});

test("a row that the application has locked neither stops the others nor deadlocks with it", async () => {
  const tenant = await tableTenant(lapse, items(3000));
  const application = await connect(tenant.url);
  onTestFinished(() => application.end());
  await application.query("BEGIN; UPDATE item SET at = now() WHERE id = 500");
  await tenant.expire();
  await tenant.expectLeft([500]);
  await application.query("COMMIT");
  await tenant.expectStatus({ due: 0 });
  expect([await tenant.ids(), await receiptsIn(tenant.namespace)]).toEqual([[500], { records: 2999, receipts: 2999 }]);
});

test("a process that may not destroy commits none of the rows that it has deleted", async () => {
  const own = await tablesForTest(items(100), { worker: false });
  await own.expire();
  const reaper = new Reaper({ ...own.engine, mayDestroy: () => false }, own.engine.stores.get("default"));
  const [work] = await reaper.detect();
  await reaper.run({ ...work, budget: 1000 });
  expect(await own.count("item")).toBe(100);
});

test("with undoFor, the copy has every row as it was", async () => {
  const tenant = await tableTenant(
    lapse,
    `${items(3000)} ALTER TABLE item ADD note text, ADD data jsonb;
     UPDATE item SET note = E'a "quoted" \\\\ line\\n' || id, data = jsonb_build_object('n', id) WHERE id % 2 = 0; CREATE TABLE original AS TABLE item`,
  );
  await tenant.expire({ ...BY_OWNER, undoFor: "1h" });
  await tenant.expectLeft([]);
  await tenant.expire({ ...BY_OWNER, undoFor: "1h", maxAge: "900d" });
  expect((await tenant.cli("restore", "items")).stdout).toContain("Restored 3,000 records");
  expect(await tenant.sql("(TABLE item EXCEPT TABLE original) UNION ALL (TABLE original EXCEPT TABLE item)")).toEqual(
    [],
  );
});
