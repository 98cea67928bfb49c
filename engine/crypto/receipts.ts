import { hash } from "node:crypto";
import { keyedHash } from "./hashes.ts";
import type { Keyring } from "./keyring.ts";

export const ID_HASH_BYTES = 12;
/** The id's keyed hash, then its lag in milliseconds as a 32-bit float. */
export const RECEIPT_BYTES = ID_HASH_BYTES + 4;

function namespaceKey(keyring: Keyring, namespace: string): string {
  return keyedHash(keyring, "receipt", namespace).toString("base64", 0, 18);
}

// A truncated hash with a fixed-length secret prefix is safe from length extension, at a third of an HMAC's cost.
// With a prefix of 144 bits, most ids fit in one block.
function hashId(key: string, id: string): string {
  return hash("sha256", key + id, "binary");
}

export function receiptHash(keyring: Keyring, namespace: string, id: string): Buffer {
  return Buffer.from(hashId(namespaceKey(keyring, namespace), id), "binary").subarray(0, ID_HASH_BYTES);
}

/** A batch's receipts as one value, which costs far less to write than a row each. */
export function packReceipts(
  keyring: Keyring,
  namespace: string,
  ids: readonly string[],
  lags: readonly number[],
): Buffer {
  const key = namespaceKey(keyring, namespace);
  const packed = Buffer.alloc(ids.length * RECEIPT_BYTES);
  const view = new DataView(packed.buffer, packed.byteOffset);
  ids.forEach((id, index) => {
    const digest = hashId(key, id);
    for (let byte = 0; byte < ID_HASH_BYTES; byte++) packed[index * RECEIPT_BYTES + byte] = digest.charCodeAt(byte);
    view.setFloat32(index * RECEIPT_BYTES + ID_HASH_BYTES, lags[index] ?? 0);
  });
  return packed;
}

/** The lag on the receipt with this hash, if the batch has one. */
export function lagOnReceipt(packed: Uint8Array, idHash: Buffer): number | undefined {
  const bytes = Buffer.from(packed);
  for (let at = 0; at < bytes.length; at += RECEIPT_BYTES) {
    if (idHash.compare(bytes, at, at + ID_HASH_BYTES) === 0) return bytes.readFloatBE(at + ID_HASH_BYTES);
  }
  return undefined;
}
