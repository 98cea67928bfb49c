import { generateKeyPairSync, randomUUID } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { z } from "zod";
import { DAY } from "../rules/duration.ts";
import { Refusal } from "../rules/refusal.ts";
import { newKey, seal, unseal } from "./seal.ts";

export const KEYRING_ENTRY = "keyring.json";

// Loose, so that an older operator keeps what a newer one added.
const keyringSchema = z.looseObject({
  format: z.literal(1),
  /** Each store remembers this, and refuses any other keyring. */
  id: z.uuid(),
  /** Keys the hashes in receipts, and the audit chain. */
  hashKey: z.base64().length(44),
  /** Ed25519, in PKCS #8. Signs checkpoints and exports. */
  signingKey: z.base64(),
  /** By store id: the audit entries that an abandoned keyring had chained. In the store, anyone could claim this. */
  abandonedThrough: z.record(z.string(), z.int()).optional(),
  /** By UTC date. */
  epochs: z.record(z.iso.date(), z.base64().length(44)),
});

export type Keyring = z.output<typeof keyringSchema>;

/** A message's key as the key database holds it. */
export interface WrappedKey {
  id: string;
  epoch: number;
  wrapped: Uint8Array;
}

export function mintKeyring(): Keyring {
  const signingKey = generateKeyPairSync("ed25519").privateKey.export({ format: "der", type: "pkcs8" });
  return {
    format: 1,
    id: randomUUID(),
    hashKey: newKey().toString("base64"),
    signingKey: signingKey.toString("base64"),
    epochs: {},
  };
}

export function parseKeyring(text: string): Keyring {
  try {
    return keyringSchema.parse(JSON.parse(text));
  } catch {
    // The parser's own message would quote key material.
    throw new Refusal("unavailable", "The keyring is damaged, or from a newer release. Restore it from its backup.");
  }
}

/** An epoch is a UTC day, counted from 1970. */
export function epochOf(time: number): number {
  return Math.floor(time / DAY);
}

export function epochName(epoch: number): string {
  return new Date(epoch * DAY).toISOString().slice(0, 10);
}

/** Wraps under the epoch of `lastNeededAt`, or the nearest earlier one that exists: the sweep rewraps in time. */
export function wrapKey(keyring: Keyring, id: string, key: Uint8Array, lastNeededAt: number, now: number): WrappedKey {
  // A copy may be needed for years beyond the newest epoch, which is too many days to try one by one.
  const newest = (): number => epochOf(Date.parse(Object.keys(keyring.epochs).sort().at(-1) ?? ""));
  const wanted = epochOf(lastNeededAt);
  for (
    let epoch = keyring.epochs[epochName(wanted)] ? wanted : Math.min(wanted, newest());
    epoch >= epochOf(now);
    epoch--
  ) {
    const epochKey = keyring.epochs[epochName(epoch)];
    if (epochKey) return { id, epoch, wrapped: seal(Buffer.from(epochKey, "base64"), key, id) };
  }
  throw new Refusal("unavailable", "The keyring has no key for today. Check that the operator is running.");
}

/** Undefined once the epoch's key is destroyed, also if a clock that went back has had another made for that day. */
export function unwrapKey(keyring: Keyring, { id, epoch, wrapped }: WrappedKey): Buffer | undefined {
  const epochKey = keyring.epochs[epochName(epoch)];
  try {
    return epochKey === undefined ? undefined : unseal(Buffer.from(epochKey, "base64"), wrapped, id);
  } catch {
    // One lost key must not fail the page, export or sweep that it is part of.
    return undefined;
  }
}

const FRESH_MILLISECONDS = 1000;

/** Follows a keyring file, so that a destroyed epoch also leaves memory. Throws while there is none. */
export function followKeyringFile(path: string): () => Keyring {
  let last: { text: string; keyring: Keyring; readAt: number } | undefined;
  return () => {
    if (last && performance.now() - last.readAt < FRESH_MILLISECONDS) return last.keyring;
    if (!existsSync(path)) {
      last = undefined;
      throw new Error(
        `There is no keyring at ${path}. Run this from the folder in which \`lapse run\` or \`lapse dev\` made it. In a cluster, the operator makes it.`,
      );
    }
    const text = readFileSync(path, "utf8");
    last = { text, keyring: text === last?.text ? last.keyring : parseKeyring(text), readAt: performance.now() };
    return last.keyring;
  };
}
