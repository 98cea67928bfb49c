import { keyedHash } from "../../crypto/hashes.ts";
import type { Keyring } from "../../crypto/keyring.ts";
import { seal, unseal } from "../../crypto/seal.ts";
import type { Sql } from "../../db/database.ts";
import type { Caller } from "../../expiry/sources.ts";
import { Refusal } from "../../rules/refusal.ts";
import type { Sent } from "../wire.ts";
import type { Request } from "./compose.ts";

export interface Retry {
  hash: Buffer;
  seal(sent: Sent): Buffer;
  open(answer: Uint8Array): Sent;
}

/** The stored answer is encrypted with the caller, the key and the request, so it reveals none of them. */
export function retryOf(keyring: Keyring, caller: Caller, request: Request, idempotencyKey: string): Retry {
  const { namespace, account } = caller;
  const key = keyedHash(keyring, "answer", namespace, account, idempotencyKey, request);
  return {
    hash: keyedHash(keyring, "send", namespace, account, request.conversationId, idempotencyKey),
    seal: (sent) => seal(key, Buffer.from(JSON.stringify(sent)), "answer"),
    open(answer): Sent {
      try {
        return JSON.parse(unseal(key, answer, "answer").toString());
      } catch {
        throw new Refusal("invalid", "This Idempotency-Key was used for a different message. Use a new key for each.");
      }
    },
  };
}

/** By hash, in hex. */
export async function earlierAnswers(sql: Sql, hashes: readonly Buffer[]): Promise<Map<string, Uint8Array>> {
  if (hashes.length === 0) return new Map();
  const text = "SELECT encode(hash, 'hex') AS hash, answer FROM lapse.send_keys WHERE hash = ANY($1::bytea[])";
  const rows = await sql.query<{ hash: string; answer: Uint8Array }>(text, [hashes]);
  return new Map(rows.map(({ hash, answer }) => [hash, answer]));
}

/** Returns the answers that it stored, in hex. Another send had the key of each of the rest first. */
export async function rememberAnswers(
  tx: Sql,
  answers: readonly { hash: Buffer; answer: Buffer }[],
): Promise<Set<string>> {
  if (answers.length === 0) return new Set();
  // In order, so that two groups of retries cannot deadlock.
  const rows = await tx.query<{ answer: string }>(
    `INSERT INTO lapse.send_keys (hash, answer) SELECT * FROM unnest($1::bytea[], $2::bytea[]) ORDER BY 1
     ON CONFLICT DO NOTHING RETURNING encode(answer, 'hex') AS answer`,
    [answers.map(({ hash }) => hash), answers.map(({ answer }) => answer)],
  );
  return new Set(rows.map(({ answer }) => answer));
}

/** Forgets a batch of keys older than a day. True if there may be more. */
export async function trimSendKeys(tx: Sql): Promise<boolean> {
  const rows = await tx.query(
    `DELETE FROM lapse.send_keys WHERE ctid = ANY(ARRAY(
       SELECT ctid FROM lapse.send_keys WHERE created_at < now() - interval '24 hours' ORDER BY created_at LIMIT 5000 FOR UPDATE SKIP LOCKED))
     RETURNING true`,
  );
  return rows.length === 5000;
}
