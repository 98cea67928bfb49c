// Erased stays erased: with or without the request's manifest, and whichever tables a backup brings back.
import { expect, test } from "vitest";
import { tableSpec, tablesForTest, UNGUARDED } from "../sources/table/tables.ts";
import { dump, restore } from "../support/backups.ts";
import { NAMESPACE } from "../support/lapse.ts";
import { eventually } from "../support/processes.ts";

const ANNA = "anna@example.com";
const ROWS = `INSERT INTO item VALUES (1, '${ANNA}'), (2, 'bo@example.com')`;
const ENTRY = `${NAMESPACE}/erasure:dsr`;

async function erased(settings = {}) {
  const lapse = await tablesForTest(`CREATE TABLE item (id int PRIMARY KEY, owner text); ${ROWS}`, { settings });
  const table = { clock: undefined, maxAge: undefined, subjects: { accounts: ["owner"] } };
  await lapse.policy("items", tableSpec(table, { erasure: true, guard: UNGUARDED }));
  const before = await dump(lapse.storeUrl());
  const complete = (reason = "Complete") => lapse.condition("ErasureRequest", "dsr", "Complete", reason);
  await lapse.erase("dsr", [ANNA]);
  await complete();
  const certificate = async () => JSON.parse((await lapse.cli("erasure", "certificate", "dsr")).stdout);
  return { ...lapse, before, complete, certificate };
}

test.concurrent("a store that is restored after the request's manifest has gone is erased again, under the first dates", async () => {
  const lapse = await erased();
  const first = await lapse.certificate();
  lapse.cluster.remove("ErasureRequest", NAMESPACE, "dsr");
  await eventually(async () => (await lapse.cluster.ruleBackups.list()).get(ENTRY)?.includes("completedAt"));
  expect((await lapse.cluster.ruleBackups.list()).get(ENTRY)).not.toContain("anna");

  await Promise.all([lapse.stopOperator(), lapse.stopWorker()]);
  await lapse.sql("DROP TABLE item");
  await restore(lapse.storeUrl(), lapse.before);
  await lapse.startOperator();
  expect(await lapse.count("lapse.erasures WHERE effective_at IS NOT NULL")).toBe(1);
  lapse.startWorker();
  await eventually(() => lapse.count("lapse.erasures WHERE completed_at IS NOT NULL").then(Boolean));
  expect(await lapse.ids()).toEqual([2]);
  const { effectiveAt, endedAt } = first;
  expect(await lapse.certificate()).toMatchObject({ state: "complete", effectiveAt, firstCompletedAt: endedAt });
});

test.concurrent("rows that a backup of the table brings back make the request Reappeared, until it is reapplied", async () => {
  const lapse = await erased();
  await lapse.sql(`INSERT INTO item VALUES (3, '${ANNA}')`);
  expect(await lapse.certificate()).toMatchObject({ state: "complete", places: [{ erased: 1, later: 1 }] });
  expect(await lapse.cli("erasure", "reapply", "dsr")).toMatchObject({ code: 1 });

  await lapse.sql(`TRUNCATE item; ${ROWS}`);
  await lapse.sweep();
  expect(await lapse.complete("Reappeared")).toMatchObject({ status: "False", reappeared: { "public.item": 1 } });
  expect(await lapse.certificate()).toMatchObject({ state: "reappeared" });
  expect((await lapse.cli("status")).stdout).toContain("lapse erasure reapply");
  expect(await lapse.ids()).toEqual([1, 2]);

  expect(await lapse.cli("erasure", "reapply", "dsr")).toMatchObject({ code: 0 });
  await lapse.complete();
  expect(await lapse.ids()).toEqual([2]);

  await lapse.sql(`INSERT INTO item VALUES (1, '${ANNA}')`);
  expect(await lapse.certificate()).toMatchObject({ state: "reappeared" });
  await lapse.erase("dsr", [ANNA], { reason: "Withdrawn", withdraw: { reason: "She has signed up again" } });
  await lapse.sweep();
  expect((await lapse.cli("status")).stdout).not.toContain("reapply");
  expect(await lapse.ids()).toEqual([1, 2]);
});

test.concurrent("after erasureLedgerRetention, nothing says who was erased", async () => {
  const lapse = await erased({ erasureLedgerRetention: "1d" });
  await lapse.stopOperator();
  await lapse.sql("UPDATE lapse.erasures SET completed_at = completed_at - interval '2 days'");
  await lapse.cluster.ruleBackups.update(ENTRY, (text) => JSON.stringify({ ...JSON.parse(text), completedAt: 1 }));
  await lapse.startOperator();
  await lapse.sweep();
  await eventually(async () => (await lapse.cluster.ruleBackups.list()).size === 0);
  expect([await lapse.count("lapse.erasures WHERE sealed IS NULL"), await lapse.count("lapse.erased_rows")]).toEqual([
    1, 0,
  ]);
});
