export type Bytes = Uint8Array<ArrayBuffer>;

export interface Attachment {
  mediaId: string;
  /** AES-256-GCM, in base64. It travels inside the body, so shredding the message kills the file too. */
  key: string;
  type: string;
  name?: string | undefined;
}

export interface Content {
  text?: string | undefined;
  /** The id of the quoted message. Its words are never copied, so the quote goes when it does. */
  quote?: string | undefined;
  attachments: Attachment[];
  /** Any JSON of the app's own. */
  data?: unknown;
}

export interface CipherContext {
  conversationId: string;
  sender: string;
}

/** End-to-end encryption. `decrypt` gets the account's own messages too, and throws for what it cannot read. */
export interface Cipher {
  encrypt(plaintext: Uint8Array, context: CipherContext): Uint8Array | Promise<Uint8Array>;
  decrypt(ciphertext: Uint8Array, context: CipherContext): Uint8Array | Promise<Uint8Array>;
}

export const NO_CIPHER: Cipher = { encrypt: (bytes) => bytes, decrypt: (bytes) => bytes };

const ENVELOPE = '{"lapse":1,';

export async function sealContent(content: Content, cipher: Cipher, context: CipherContext): Promise<string> {
  return toBase64(await cipher.encrypt(new TextEncoder().encode(JSON.stringify({ lapse: 1, ...content })), context));
}

/** A body that another program sent as bare UTF-8 is its text. Fields of the wrong type are dropped. */
export async function readContent(ciphertext: string, cipher: Cipher, context: CipherContext): Promise<Content> {
  const body = new TextDecoder("utf-8", { fatal: true }).decode(await cipher.decrypt(fromBase64(ciphertext), context));
  if (!body.startsWith(ENVELOPE)) return { text: body, attachments: [] };
  const { text, quote, attachments, data } = JSON.parse(body);
  return {
    text: typeof text === "string" ? text : undefined,
    quote: typeof quote === "string" ? quote : undefined,
    attachments: Array.isArray(attachments) ? attachments.filter(isAttachment) : [],
    data,
  };
}

function isAttachment(value: Partial<Attachment> | null): boolean {
  return [value?.mediaId, value?.key, value?.type, value?.name ?? ""].every((field) => typeof field === "string");
}

export function toBase64(bytes: Uint8Array): string {
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

export function fromBase64(text: string): Bytes {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}
