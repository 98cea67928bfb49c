import { keyedHash } from "../../crypto/hashes.ts";
import type { Keyring } from "../../crypto/keyring.ts";
import { seal, unseal } from "../../crypto/seal.ts";
import type { Caller } from "../../expiry/sources.ts";
import { Refusal } from "../../rules/refusal.ts";
import type { Sent } from "../wire.ts";

import type { Request } from "./compose.ts";

export interface Retry {
  hash: Buffer;
  seal(sent: Sent): Buffer;
  open(answer: Uint8Array): Sent;
}

/** The stored answer opens only for the same caller, key and request, so it keeps no trace of any of them. */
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
