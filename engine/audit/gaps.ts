// A restore cuts the log's end off, which leaves checkpoints that it will never have again.

import { publicKeyOf, type Signed, signStatement, statementIsSigned } from "../crypto/signatures.ts";
import { writeBookmark } from "../db/bookmarks.sql.ts";
import { type Installation, keyringFor } from "../db/installation.ts";
import { AUDIT_GAP, storeState } from "../db/state.sql.ts";
import { EVERY_NAMESPACE, type Store } from "../db/store.ts";
import { appendEntry, hashAt, lastTrim } from "./entries.sql.ts";
import { type Checkpoint, sealAudit } from "./seal.ts";

/** It is signed, since workers would chain an entry that anyone with access to the database had inserted. This is a stored format. */
export type Gap = Signed<{ format: "lapse.dev/gap/v1"; storeId: string; lost: string[]; by: string; reason: string }>;

export async function acknowledgeGap(
  engine: Installation,
  store: Store,
  lost: readonly Checkpoint[],
  { by, reason }: Pick<Gap, "by" | "reason">,
): Promise<void> {
  const { id: storeId, keyringId, now } = await storeState(store.database);
  const statement = { format: "lapse.dev/gap/v1", storeId, lost: lost.map(({ hash }) => hash), by, reason } as const;
  const detail: Gap = signStatement(keyringFor(engine, { store, keyringId }), statement);
  await appendEntry(store.database, { at: now, namespace: EVERY_NAMESPACE, kind: "gap", detail });
  await writeBookmark(store.database, AUDIT_GAP, false);
  while (await sealAudit(engine, store));
}

/** Notes in the store whether its log lacks any of these checkpoints, with no acknowledgement. */
export async function noteGap(engine: Installation, store: Store, checkpoints: readonly Checkpoint[]): Promise<void> {
  const { database } = store;
  const { id, keyringId, hasAuditGap } = await storeState(database);
  const { through } = await lastTrim(database);
  const lost: Checkpoint[] = [];
  for (const each of checkpoints)
    if (each.storeId === id && each.position > through && (await hashAt(database, each.position)) !== each.hash)
      lost.push(each);
  if (!hasAuditGap && lost.length === 0) return;
  const entries = await database.query<{ detail: Gap }>("SELECT detail FROM lapse.audit WHERE kind = 'gap'");
  const publicKey = publicKeyOf(keyringFor(engine, { store, keyringId }));
  const acknowledged = entries.flatMap(({ detail }) => (statementIsSigned(publicKey, detail) ? detail.lost : []));
  await writeBookmark(
    database,
    AUDIT_GAP,
    lost.some(({ hash }) => !acknowledged.includes(hash)),
  );
}
