import { hash, randomBytes } from "node:crypto";

const MESSAGE_ID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

export function storeTag(storeName: string): string {
  return hash("sha256", storeName).slice(0, 4);
}

/**
 * A version 8 UUID: the time, 58 random bits, and the store's tag.
 * The time keeps the index entries of one batch together, and the tag finds the store without a look-up.
 */
export function newMessageId(now: number, storeName: string): string {
  const time = now.toString(16).padStart(12, "0");
  const random = randomBytes(8).toString("hex");
  const variant = (8 + (Number.parseInt(random.charAt(15), 16) % 4)).toString(16);
  return `${time.slice(0, 8)}-${time.slice(8)}-8${random.slice(0, 3)}-${variant}${random.slice(3, 6)}-${random.slice(6, 14)}${storeTag(storeName)}`;
}

/** Undefined if the text is no message id. */
export function parseMessageId(text: string): { id: string; tag: string } | undefined {
  const id = text.toLowerCase();
  return MESSAGE_ID.test(id) ? { id, tag: id.slice(-4) } : undefined;
}
