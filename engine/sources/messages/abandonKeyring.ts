import { appendEntry, lastLink, lockChain } from "../../audit/entries.sql.ts";
import { storeState } from "../../db/state.sql.ts";
import { EVERY_NAMESPACE } from "../../db/store.ts";
import type { Engine } from "../../expiry/engine.ts";
import { Refusal } from "../../rules/refusal.ts";

/** Gives a lost keyring up, so that the operator makes a new one. Every message under it stays unreadable. */
export async function abandonKeyring(engine: Engine, by: string): Promise<void> {
  const states = await Promise.all([...engine.stores.values()].map((store) => storeState(store.database)));
  const present = await Promise.try(() => engine.keyring().id).catch(() => undefined);
  if (states.some(({ keyringId }) => keyringId === present))
    throw new Refusal("invalid", "The keyring is here, and is the stores' own. There is nothing to abandon.");
  if (present !== undefined)
    throw new Refusal(
      "invalid",
      "Another keyring is here, which the stores would take for their own. Move it away first.",
    );
  for (const store of engine.stores.values()) {
    await store.changingRules(EVERY_NAMESPACE, async (tx, now) => {
      await lockChain(tx);
      await tx.query("UPDATE lapse.confirmation SET incarnation = NULL, keyring_id = NULL");
      const detail = { by, through: (await lastLink(tx))?.position ?? 0 };
      await appendEntry(tx, { at: now, namespace: EVERY_NAMESPACE, kind: "abandon", detail });
    });
  }
  await engine.keys?.query("TRUNCATE lapse_keys.keys");
}
