import { expect, test } from "vitest";
import { appendEntry } from "../../engine/audit/entries.sql.ts";
import { sealAudit, trimAudit } from "../../engine/audit/seal.ts";
import { addUpAudit, latestChanges, totalsSince } from "../../engine/audit/totals.ts";
import { packReceipts } from "../../engine/crypto/receipts.ts";
import { explain } from "../../engine/reports/explain.ts";
import { keepUp } from "../../engine/sweep/upkeep.ts";
import { lapseForTest } from "../support/lapse.ts";

test("a receipt counts once on its UTC day: unchained, chained by any release, added up by several workers, or trimmed", async () => {
  const lapse = await lapseForTest({ worker: false });
  await lapse.stopOperator();
  const { engine } = lapse;
  const store = engine.stores.get("default");
  // As release 0.1 writes them, which knows nothing of totals.
  const write = (at: string, lags: number[], kind: "receipt" | "purge" = "receipt") =>
    appendEntry(store.database, {
      ...{ at: Date.parse(at), namespace: "chat", kind, detail: { policy: "default", records: lags.length } },
      receipts: packReceipts(engine.keyring(), "chat", lags.map(String), lags),
    });
  await write("2020-01-01T12:00:00Z", [1]);
  await write("2020-03-01T23:59:59.999Z", [100, 300]);
  await write("2020-03-02T00:00:00Z", Array(70_000).fill(10));
  await write("2020-03-02T09:00:00Z", [5000]);
  await write("2020-03-02T09:00:00Z", [1], "purge");
  await appendEntry(store.database, { at: Date.now(), namespace: "chat", kind: "pause", detail: { by: "ops" } });
  const totals = async () =>
    Object.fromEntries((await totalsSince(store.database, "2020-03-01")).map((total) => [total.day, total]));
  const isExact = async () => {
    expect(await totals()).toMatchObject({
      null: { records: 1 },
      "2020-03-01": { records: 2 },
      "2020-03-02": { records: 70_001 },
    });
    expect(await latestChanges(store.database, 10)).toMatchObject([{ kind: "pause" }]);
  };

  await isExact();
  await sealAudit(engine, store);
  await isExact();
  expect(await addUpAudit(store)).toBe(true);
  await isExact();
  await Promise.all([addUpAudit(store), addUpAudit(store), trimAudit(engine, store)]);
  expect(await lapse.count("lapse.audit WHERE kind = 'receipt'")).toBe(0);
  await isExact();
  expect((await totals())["2020-03-02"]).toMatchObject({ timed: 70_001, lagSum: 705_000, lagMax: 5000 });
});

test("a receipt is found once, whether it has been indexed or not", async () => {
  const lapse = await lapseForTest({ worker: false, policies: { default: { messages: { maxAge: "1h" } } } });
  const { engine } = lapse;
  const store = engine.stores.get("default");
  for (let batch = 0; batch < 7; batch++) {
    const ids = Array.from({ length: 50_000 }, (_, index) => `id-${batch}-${index}`);
    const detail = { policy: "default", source: "messages", version: batch, reason: "age", records: ids.length };
    await appendEntry(store.database, {
      at: Date.now(),
      namespace: "chat",
      kind: "receipt",
      detail,
      receipts: packReceipts(engine.keyring(), "chat", ids, []),
    });
  }
  for (const step of ["catchUp", "trim"] as const) while (await keepUp(engine, store, step));
  expect(await lapse.count("lapse.receipt_index WHERE first_byte = 0")).toBe(2);
  const snapshot = await store.snapshot("chat");
  for (let batch = 0; batch < 7; batch++)
    expect(await explain(engine, snapshot, `id-${batch}-${batch * 8000}`)).toMatchObject([
      { state: "destroyed", version: batch },
    ]);
  expect(await explain(engine, snapshot, "id-7-0")).toEqual([]);
});
