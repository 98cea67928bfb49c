import { lastLink } from "../../engine/audit/entries.sql.ts";
import {
  epochName,
  epochOf,
  KEYRING_ENTRY,
  type Keyring,
  mintKeyring,
  parseKeyring,
} from "../../engine/crypto/keyring.ts";
import { newKey } from "../../engine/crypto/seal.ts";
import type { StoreState } from "../../engine/db/state.sql.ts";
import { DAY, MINUTE } from "../../engine/rules/duration.ts";
import { longestMessageAge } from "../../engine/rules/policy.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { currentVersion } from "../../engine/rules/rules.ts";
import { epochsInUse } from "../../engine/sources/keys/keys.sql.ts";
import type { Context } from "../runtime/context.ts";

/** Sends go on for this long with the operator away. */
const MINTED_AHEAD = 45 * DAY;
/** An epoch is kept this long after it ends, so that a send which chose it just before midnight can write its key. */
const SETTLING = 10 * MINUTE;

/** Keeps the keyring ahead of need, destroys ended epochs, and never replaces what has been lost. */
export class KeyringKeeper {
  readonly #waitsForEveryStore: boolean;
  #keyring: Keyring | undefined;
  /** Why the keyring cannot be relied on. Undefined while all is well, or not yet known. */
  trouble: string | undefined;

  /** With `waitsForEveryStore`, no first keyring is made while a store is silent: that store may use a keyring that is lost. */
  constructor(waitsForEveryStore: boolean) {
    this.#waitsForEveryStore = waitsForEveryStore;
  }

  current(): Keyring {
    if (!this.#keyring) throw new Refusal("unavailable", this.trouble ?? "The keyring has not been read yet.");
    return this.#keyring;
  }

  async runOnce(context: Context): Promise<void> {
    const { engine, health, cluster } = context;
    const states = [...engine.stores.values()].map((store) => health.stateOf(store));
    const known = states.flatMap((state) => state ?? []);
    if (known.length === 0) throw new Refusal("unavailable", "No store answers yet.");
    const used = engine.keys ? await epochsInUse(engine.keys).catch(() => undefined) : [];
    const clocks = [engine.clock(), ...known.map(({ now }) => now)];
    const [abandonedThrough, longest] = [await chainsWithoutKeyring(context), await longestAge(context)];

    const text = await cluster.keyring.update(KEYRING_ENTRY, (stored) => {
      const inUse = known.some(({ keyringId }) => keyringId !== null) || (used?.length ?? 0) > 0;
      if (stored === undefined && (inUse || (this.#waitsForEveryStore && known.length < states.length)))
        return undefined;
      const keyring = stored === undefined ? { ...mintKeyring(), abandonedThrough } : parseKeyring(stored);
      const isOurs = known.every(({ keyringId }) => keyringId === null || keyringId === keyring.id);
      if (!isOurs || !used || !engine.keys) return stored ?? JSON.stringify(keyring);
      const epochs = nextEpochs(keyring, used, Math.min(...clocks), longest);
      return JSON.stringify({ ...keyring, epochs });
    });

    this.#keyring = text === undefined ? undefined : parseKeyring(text);
    this.trouble = troubleWith(this.#keyring, known, used ?? []);
    if (this.trouble) throw new Refusal("unavailable", this.trouble);
    if (!used) throw new Refusal("unavailable", "The key database does not answer, or lacks its schema.");
  }
}

/** By store id, how long the audit chain is of each store that has given its keyring up. */
async function chainsWithoutKeyring({ engine, health }: Context): Promise<Record<string, number>> {
  const lengths: Record<string, number> = {};
  for (const store of engine.stores.values()) {
    const state = health.stateOf(store);
    const head = state?.keyringId === null && (await lastLink(store.database));
    if (head) lengths[state.id] = head.position;
  }
  return lengths;
}

async function longestAge({ engine, health }: Context): Promise<number> {
  const answering = [...engine.stores.values()].filter((store) => health.stateOf(store));
  const snapshots = await Promise.all(answering.map((store) => store.snapshots().catch(() => [])));
  const policies = snapshots.flat().flatMap(({ rules }) => [...rules.policies.values()]);
  return longestMessageAge(policies.flatMap((policy) => currentVersion(policy)?.spec ?? []));
}

/** `now` is the slowest of all clocks, so one that jumps ahead destroys no epoch. */
function nextEpochs({ epochs }: Keyring, used: readonly number[], now: number, longest: number): Keyring["epochs"] {
  const named = new Set(used.map(epochName));
  const oldestLive = epochName(epochOf(now - SETTLING));
  const next = Object.fromEntries(Object.entries(epochs).filter(([name]) => name >= oldestLive || named.has(name)));
  for (let epoch = epochOf(now); epoch <= epochOf(now + longest + MINTED_AHEAD); epoch++) {
    // If an epoch that is in use has lost its key, a new one would hide the loss and decrypt nothing.
    if (!named.has(epochName(epoch))) next[epochName(epoch)] ??= newKey().toString("base64");
  }
  return next;
}

function troubleWith(keyring: Keyring | undefined, stores: StoreState[], used: readonly number[]): string | undefined {
  const wayOut =
    "Outside a cluster, check the folder and --config first. Restore it from its backup. If it is lost for good, run `lapse keyring abandon`.";
  if (!keyring) return `The keyring is missing, and a store or the key database may depend on it. ${wayOut}`;
  if (stores.some(({ keyringId }) => keyringId !== null && keyringId !== keyring.id))
    return `The keyring is not the one that the stores use. ${wayOut}`;
  const lost = used.map(epochName).filter((name) => keyring.epochs[name] === undefined);
  return lost.length > 0
    ? `The keyring lacks the epochs ${lost.slice(0, 5).join(", ")}, which keys still name. Restore a newer backup of it.`
    : undefined;
}
