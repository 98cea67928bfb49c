import { sha256 } from "../../crypto/hashes.ts";
import { parseMessageId, storeTag } from "../../crypto/messageId.ts";
import { askStores } from "../../db/askStores.ts";
import { defaultStore } from "../../db/installation.ts";
import type { Snapshot, Store } from "../../db/store.ts";
import type { Engine } from "../../expiry/engine.ts";
import { storesFor } from "../../expiry/sources.ts";
import { notFound, Refusal } from "../../rules/refusal.ts";
import { claimHome, lookUpHome, readConversation } from "./conversations.sql.ts";

const CACHED_HOMES = 100_000;

// A conversation never moves, so an entry cannot go stale.
const knownHomes = new WeakMap<Engine, Map<string, Store>>();

export function messageHome(engine: Engine, text: string): { store: Store; id: string } {
  const parsed = parseMessageId(text);
  const store = engine.stores.values().find(({ name }) => storeTag(name) === parsed?.tag);
  if (!parsed || !store) throw notFound();
  return { store, id: parsed.id };
}

export function storeNamed(engine: Engine, name: string): Store {
  const store = engine.stores.get(name);
  if (!store) throw new Refusal("unavailable", `Store ${name} has records, and is no longer in the settings.`);
  return store;
}

export async function conversationHome(
  engine: Engine,
  namespace: string,
  conversationId: string,
): Promise<Store | undefined> {
  const homes = knownHomes.get(engine) ?? new Map<string, Store>();
  knownHomes.set(engine, homes);
  const key = `${namespace}/${conversationId}`;
  if (!homes.has(key)) {
    const name = await lookUpHome(defaultStore(engine).database, namespace, conversationId);
    if (name === undefined) return undefined;
    if (homes.size >= CACHED_HOMES) homes.clear();
    homes.set(key, storeNamed(engine, name));
  }
  return homes.get(key);
}

/** Gives a new conversation its store: spread by hash over those that are up and have been given their rules. */
export async function chooseHome(engine: Engine, namespace: string, conversationId: string): Promise<Store> {
  const rank = (store: Store): string => sha256([store.name, namespace, conversationId]);
  const ranked = storesFor(engine, namespace, "messages").sort((a, b) => (rank(a) < rank(b) ? -1 : 1));
  if (ranked.length === 0) throw new Refusal("forbidden", "No store takes messages for this namespace.");
  const up = await askStores(ranked, async (store) => ({
    store,
    ...readiness(await store.snapshot(namespace)),
    // After the default store is restored, its directory may have forgotten a conversation that lives on elsewhere.
    has: (await readConversation(store.database, namespace, conversationId)) !== undefined,
  }));
  const chosen =
    up.find(({ has }) => has) ?? up.find(({ ready, hasPolicy }) => ready && hasPolicy) ?? up.find(({ ready }) => ready);
  if (!chosen)
    throw new Refusal("unavailable", "No store is ready for a new conversation. Check that the operator is running.");
  const home = await claimHome(defaultStore(engine).database, namespace, conversationId, chosen.store.name);
  return storeNamed(engine, home);
}

/** A store that was just opened to the namespace is confirmed, but has no policy for messages yet. */
function readiness({ keyringId, rules }: Snapshot): { ready: boolean; hasPolicy: boolean } {
  return { ready: keyringId !== null, hasPolicy: rules.policies.values().some(({ source }) => source === "messages") };
}
