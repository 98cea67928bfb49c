import { expect, test } from "vitest";
import { reportErasures } from "../../engine/erasures/report.ts";
import { FIRST_BATCH, Reaper } from "../../engine/expiry/reaper.ts";
import { policyHeads } from "../../engine/policies/versions.sql.ts";
import { writePolicy } from "../../engine/policies/write.ts";
import { HOUR } from "../../engine/rules/duration.ts";
import { OLD, tableSpec, tablesForTest, UNGUARDED } from "../sources/table/tables.ts";
import { insertMessages } from "../support/bulkMessages.ts";
import { type Lapse, lapseForTest, NAMESPACE } from "../support/lapse.ts";

const HELD = 2 * FIRST_BATCH + 10;
const of = (account: string) => ({ subjects: { accounts: [account] } });

/** With no budget, one batch of the first size for each piece of work. */
async function work({ engine }: Lapse, budget: number) {
  const reaper = new Reaper(engine, engine.stores.get("default"));
  for (const found of await reaper.detect()) await reaper.run({ ...found, budget });
}

/** Bo's records lie more than two batches behind Ann's. His hold ends, and then another does after every batch. */
async function releaseAmidChanges(lapse: Lapse, table: string) {
  await work(lapse, 60_000);
  expect(await lapse.count(table)).toBe(HELD + 5);
  await lapse.release("bo");
  for (let change = 0; change < 8 && (await lapse.count(table)) > HELD; change++) {
    await work(lapse, 0);
    await lapse.hold(`brief-${change}`, of("cy"));
    await lapse.release(`brief-${change}`);
  }
  expect(await lapse.count(table)).toBe(HELD);

  // Those that the scan has already passed go too.
  await work(lapse, 0);
  await work(lapse, 0);
  await lapse.release("ann");
  await work(lapse, 60_000);
  expect(await lapse.count(table)).toBe(0);
}

test("rules that keep changing do not starve a table's freed rows", async () => {
  const lapse = await tablesForTest(
    `CREATE TABLE item (id int, at timestamptz, owner text); CREATE INDEX ON item (at);
     INSERT INTO item SELECT n, ${OLD} + n * interval '1s', CASE WHEN n <= ${HELD} THEN 'ann' ELSE 'bo' END FROM generate_series(1, ${HELD + 5}) n`,
    { worker: false },
  );
  for (const name of ["ann", "bo"]) await lapse.hold(name, of(name));
  // With this many held accounts, a batch has to meet Ann's rows before the next can step over them.
  await lapse.hold("many", { subjects: { accounts: Array.from({ length: 1001 }, (_, n) => `other-${n}`) } });
  await lapse.expire({ subjects: { accounts: ["owner"] } });
  await releaseAmidChanges(lapse, "item");
});

test("rules that keep changing do not starve freed messages", async () => {
  const lapse = await lapseForTest({ worker: false, policies: { default: { messages: { maxAge: "1h" } } } });
  for (const name of ["ann", "bo"]) await lapse.hold(name, of(name));
  const messages = Array.from({ length: HELD + 5 }, (_, n) => ({ sender: n < HELD ? "ann" : "bo", age: 2 * HOUR - n }));
  await insertMessages(lapse, NAMESPACE, messages, HOUR);
  await releaseAmidChanges(lapse, "lapse.messages");
});

test("a batch that runs after its policy was deleted does not hide the rows that an erasure leaves", async () => {
  const lapse = await tablesForTest(
    "CREATE TABLE item (id int PRIMARY KEY, at timestamptz, owner text); INSERT INTO item VALUES (1, now(), 'ann')",
    { worker: false },
  );
  await lapse.policy("items", tableSpec({ subjects: { accounts: ["owner"] } }, { guard: UNGUARDED, erasure: true }));
  await lapse.erase("dsr", ["ann"]);
  const store = lapse.engine.stores.get("default");
  const reaper = new Reaper(lapse.engine, store);
  const queued = await reaper.detect();
  await lapse.stopOperator();
  const name = { namespace: NAMESPACE, name: "items" };
  const seen = await policyHeads(store.database, name);
  await writePolicy(lapse.engine, store, { ...name, seen, change: "delete", suspended: false });
  for (const found of queued) await reaper.run({ ...found, budget: 60_000 });
  expect(await reportErasures(lapse.engine, [store], NAMESPACE, ["dsr"], true)).toMatchObject([
    { state: "complete", notReached: ["items"] },
  ]);
});
