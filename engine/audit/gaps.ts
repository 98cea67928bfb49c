// A restore cuts the log's end off, which leaves checkpoints that it will never have again.

import { type Signed, signStatement } from "../crypto/signatures.ts";
import { type Installation, keyringFor } from "../db/installation.ts";
import { storeState } from "../db/state.sql.ts";
import { EVERY_NAMESPACE, type Store } from "../db/store.ts";
import { appendEntry } from "./entries.sql.ts";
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
  while (await sealAudit(engine, store));
}
