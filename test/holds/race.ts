import { setTimeout as sleep } from "node:timers/promises";
import { ID_HASH_BYTES, packReceipts, RECEIPT_BYTES } from "../../engine/crypto/receipts.ts";
import { HOUR } from "../../engine/rules/duration.ts";
import { insertMessages } from "../support/bulkMessages.ts";
import { type Lapse, NAMESPACE, startLapse } from "../support/lapse.ts";
import { createDatabase, query } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
import { witnessDeletes } from "../support/witness.ts";

const WORKERS = 3;
const HOLDS_PER_STORM = 10;
const STORM = 4000;
/** The storm falls due over this many milliseconds, and the holds come at random instants within them. */
const SPREAD = 500;

interface Placed {
  ids: string[];
  effectiveAt: number;
}

/** An installation whose worker processes drain storms while holds arrive. */
export async function startRace(serverUrl: string) {
  // The fence must not depend on the database's default isolation.
  const url = await createDatabase(serverUrl);
  await query(url, "ALTER ROLE CURRENT_USER SET default_transaction_isolation = 'repeatable read'");
  const lapse = await startLapse({
    serverUrl,
    stores: { default: { url } },
    worker: false,
    policies: { default: { messages: { maxAge: "1h" } } },
  });
  const deletes = await witnessDeletes(lapse.storeUrl(), { messages: "lapse.messages" });
  const workers = Array.from({ length: WORKERS }, () => lapse.spawn(["worker"]));
  await eventually(
    async () => (await lapse.count("(SELECT DISTINCT worker FROM lapse.work_samples) w")) === workers.length,
    60_000,
  );
  let placed: Placed[] = [];
  let storms = 0;
  return {
    lapse,
    async storm() {
      const accounts = Array.from({ length: HOLDS_PER_STORM }, (_, n) => `account-${storms}-${n}`);
      storms++;
      const messages = Array.from({ length: STORM }, (_, n) => ({
        sender: accounts[n % accounts.length],
        age: HOUR - Math.floor((n / STORM) * SPREAD),
      }));
      const ids = await insertMessages(lapse, NAMESPACE, messages, HOUR);
      const place = async (account: string) => {
        await sleep(Math.random() * SPREAD);
        const { effectiveAt } = await lapse.hold(account, { subjects: { accounts: [account] } });
        placed.push({
          ids: ids.filter((_, n) => messages[n].sender === account),
          effectiveAt: Date.parse(effectiveAt),
        });
      };
      await Promise.all(accounts.map(place));
      await eventually(async () => (await lapse.count("lapse.messages WHERE lane = 'scheduled'")) === 0);
    },
    /** Judges the holds placed since the last call. */
    async tally() {
      const result = await tally(lapse, placed, await deletes());
      placed = [];
      return result;
    },
  };
}

/** A receipt bears the time at which its batch began, so the database's own note of the delete is checked too. */
async function tally(lapse: Lapse, placed: Placed[], deletedAt: Map<string, number>) {
  const idsIn = async (url: string, table: string) =>
    new Set((await query(url, `SELECT id FROM ${table}`)).map(({ id }) => id));
  const rows = await idsIn(lapse.storeUrl(), "lapse.messages");
  const keys = await idsIn(lapse.keysUrl, "lapse_keys.keys");
  const hashAt = (packed: Buffer, n: number) =>
    packed.toString("hex", n * RECEIPT_BYTES, n * RECEIPT_BYTES + ID_HASH_BYTES);
  const receiptAt = new Map<string, number>();
  for (const { at, receipts } of await lapse.sql("SELECT at, receipts FROM lapse.audit WHERE kind = 'receipt'")) {
    for (let n = 0; n < receipts.length / RECEIPT_BYTES; n++) receiptAt.set(hashAt(receipts, n), at.getTime());
  }
  const counts = { holds: placed.length, midStorm: 0, whole: 0, goneBefore: 0, lost: 0 };
  for (const { ids, effectiveAt } of placed) {
    const hashes = packReceipts(lapse.engine.keyring(), NAMESPACE, ids, []);
    const whole = ids.filter((id) => rows.has(id) && keys.has(id)).length;
    const goneBefore = ids.filter(
      (id, n) => receiptAt.get(hashAt(hashes, n)) <= effectiveAt && deletedAt.get(id) <= effectiveAt,
    ).length;
    counts.midStorm += Number(whole > 0 && goneBefore > 0);
    counts.whole += whole;
    counts.goneBefore += goneBefore;
    counts.lost += ids.length - whole - goneBefore;
  }
  return counts;
}
