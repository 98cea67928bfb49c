import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { sealAudit, trimAudit } from "../../engine/audit/seal.ts";
import { eventually } from "../support/processes.ts";
import { lapseForFile } from "../support/sharedLapse.ts";
import { newTenant } from "../support/tenant.ts";

const lapse = lapseForFile({ worker: false });
const store = () => lapse.engine.stores.get("default");
const asOwner = (statements: string) =>
  lapse.sql(`ALTER TABLE lapse.audit DISABLE TRIGGER USER; ${statements}; ALTER TABLE lapse.audit ENABLE TRIGGER USER`);

async function audit(...args: string[]) {
  const [{ id }] = await lapse.sql("SELECT id FROM lapse.identity");
  return lapse.cli("audit", ...args, "--checkpoints", join(lapse.folder, id, "checkpoints"));
}

const verify = () => audit("verify");

async function verifyAfter(statements: string, meanwhile?: () => Promise<unknown>) {
  await lapse.sql("CREATE TABLE original AS TABLE lapse.audit");
  await asOwner(statements);
  await meanwhile?.();
  const result = await verify();
  await asOwner(
    "DELETE FROM lapse.audit; INSERT INTO lapse.audit OVERRIDING SYSTEM VALUE TABLE original; DROP TABLE original",
  );
  return result;
}

// Entry 1 is the policy, 2 and 3 are the hold, and 4 to 7 are receipts.
beforeAll(async () => {
  const t = await newTenant(lapse);
  await t.hold("case", { subjects: { accounts: ["carol"] } });
  for (const _ of [4, 5, 6, 7]) {
    await t.act("alice", "DELETE", await t.send());
    await lapse.sweep();
  }
  await eventually(async () => JSON.parse((await lapse.cluster.checkpoints.list()).get("default"))[0].position === 7);
  await lapse.stopOperator();
});

test("an untouched log is intact, and refuses an edit made by accident", async () => {
  for (const statement of ["UPDATE lapse.audit SET detail = '{}'", "DELETE FROM lapse.audit", "TRUNCATE lapse.audit"])
    await expect(lapse.sql(statement)).rejects.toThrow("append-only");
  expect(await verify()).toMatchObject({
    code: 0,
    stdout: "Store default: intact. 7 entries, with receipts for 4 records.\n",
  });
});

const EDIT = "UPDATE lapse.audit SET at = at - interval '1 second' WHERE position = 5";
const REMOVE = "DELETE FROM lapse.audit WHERE position <= 4";
const marker = (kind: string) =>
  `INSERT INTO lapse.audit (at, namespace, kind, detail) VALUES (now(), '*', '${kind}', '{"through": 6}')`;

test.each([
  ["an edited entry", EDIT, "Entry 5 was edited"],
  ["an edited receipt", "UPDATE lapse.audit SET receipts = sha256(receipts) WHERE position = 4", "Entry 4 was edited"],
  ["a removed entry", "DELETE FROM lapse.audit WHERE position = 5", "Entries 5 to 5 were removed"],
  [
    "two entries that changed places",
    "UPDATE lapse.audit SET position = -position WHERE position IN (5, 6); UPDATE lapse.audit SET position = 11 + position WHERE position < 0",
    "moved from its place",
  ],
  ["a tail that was cut off", "DELETE FROM lapse.audit WHERE position > 5", "tail was cut off"],
  ["a removal that claims to be trimming", `${REMOVE}; ${marker("trim")}`, "Entries 1 to 4 were removed"],
  ["an edit that claims to be under an abandoned keyring", `${EDIT}; ${marker("abandon")}`, "Entry 5 was edited"],
])("audit verify finds %s", async (_, statements, problem) => {
  expect(await verifyAfter(statements)).toMatchObject({ code: 1, stdout: expect.stringContaining(problem) });
});

test("a tail that a restore cut off verifies once that is acknowledged, which no forged entry does, and no edit can be", async () => {
  const cutOff = "DELETE FROM lapse.audit WHERE position > 5";
  const acknowledge = () => audit("acknowledge", "--by", "sam", "--reason", "Restored to 09:00");
  let signed: object;
  const acknowledged = await verifyAfter(cutOff, async () => {
    await acknowledge();
    [{ detail: signed }] = await lapse.sql("SELECT detail FROM lapse.audit WHERE kind = 'gap'");
  });
  expect(acknowledged).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("sam has acknowledged that: Restored to 09:00"),
  });
  const forged = `INSERT INTO lapse.audit (at, namespace, kind, detail) VALUES (now(), '*', 'gap', '${JSON.stringify({ ...signed, by: "eve" })}')`;
  expect((await verifyAfter(`${cutOff}; ${forged}`, () => sealAudit(lapse.engine, store()))).code).toBe(1);
  await verifyAfter(`${cutOff}; ${EDIT}`, async () =>
    expect((await acknowledge()).output).toContain("no restore explains"),
  );
});

test("trimming keeps the log intact and every hold's history, whose removal still shows", async () => {
  expect(await trimAudit(lapse.engine, store())).toBe(false);
  const settings = { ...lapse.engine.settings, auditRetention: 0 };
  expect(await trimAudit({ ...lapse.engine, settings }, store())).toBe(true);
  await sealAudit(lapse.engine, store());
  const kinds = await lapse.sql("SELECT kind FROM lapse.audit ORDER BY position");
  expect(kinds.map(({ kind }) => kind)).toEqual(["hold", "hold", "receipt", "trim"]);
  expect((await verify()).code).toBe(0);
  expect((await verifyAfter("DELETE FROM lapse.audit WHERE position = 3")).stdout).toContain(
    "1 hold entries before entry 7 were removed",
  );
  await lapse.sql(`UPDATE lapse.hold_history SET scope = jsonb_set(scope, '{accounts}', '["dave"]')`);
  expect((await verify()).stdout).toContain("subjects of hold entry 2 were edited");
});
