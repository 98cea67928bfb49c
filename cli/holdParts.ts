import { LONGEST_SUBJECT_LIST } from "../engine/rules/hold.ts";

/** `kubectl apply` copies a manifest into an annotation of at most 256 KiB. The rest is for the other fields, and later edits. */
const BYTES_FOR_ACCOUNTS = 200 * 1024;

/** As kubectl writes it in JSON, with its comma. Go spells a few characters in six bytes. */
function bytesOf(account: string): number {
  return Buffer.byteLength(JSON.stringify(account).replace(/[<>&\u2028\u2029]/g, "......")) + 1;
}

/** The accounts in order, cut into lists that each fit in one LegalHold. */
export function holdParts(accounts: readonly string[]): string[][] {
  let [part, bytes]: [string[], number] = [[], 0];
  const parts = [part];
  for (const account of accounts) {
    if (part.length === LONGEST_SUBJECT_LIST || bytes + bytesOf(account) > BYTES_FOR_ACCOUNTS) {
      [part, bytes] = [[], 0];
      parts.push(part);
    }
    part.push(account);
    bytes += bytesOf(account);
  }
  return parts;
}
