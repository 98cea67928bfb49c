/** Stored rows are found by their bucket, so neither this number nor the hash may change. */
export const BUCKETS = 256;

/** A namespace has no slash in it, so this is unambiguous. */
export function inboxOf(namespace: string, account: string): string {
  return `${namespace}/${account}`;
}

export function parseInbox(inbox: string): { namespace: string; account: string } {
  const slash = inbox.indexOf("/");
  return { namespace: inbox.slice(0, slash), account: inbox.slice(slash + 1) };
}

/** Where a bucket's accounts share rows. No account's inbox begins with a slash. */
export function sharedInboxOf(namespace: string, bucket: number): string {
  return `/${namespace}/${bucket}`;
}

/** FNV-1a over UTF-16 code units, with the high half folded in. */
export function bucketOf(account: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < account.length; index++) hash = Math.imul(hash ^ account.charCodeAt(index), 0x01000193);
  return ((hash ^ (hash >>> 16)) >>> 0) % BUCKETS;
}
