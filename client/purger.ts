import { crossOff, type LocalCopy } from "./localCopy.ts";
import type { LocalStore } from "./localStore.ts";
import { askSurface, type Surface } from "./surfaces.ts";
import { coalesced } from "./turns.ts";

export interface PurgerOptions {
  account: string;
  store: LocalStore;
  surfaces: readonly Surface[];
}

/** Carries changes from memory to the store and the surfaces. It never waits for the network. */
export class Purger {
  readonly #copy: LocalCopy;
  readonly #options: PurgerOptions;
  #checkSurfaces = true;

  constructor(copy: LocalCopy, options: PurgerOptions) {
    this.#copy = copy;
    this.#options = options;
  }

  get pending(): boolean {
    return this.#copy.owed.size > 0 || this.#copy.unsaved.size > 0;
  }

  /** Gives the cursor up to which every purge is done, if there is one. Rejects if the store or a surface failed. */
  readonly flush = coalesced(async (): Promise<string | undefined> => {
    const listed = await Promise.allSettled([this.#findStrays()]);
    const copy = this.#copy;
    const { cursor, rebuild } = copy;
    const [owed, unsaved] = [new Map(copy.owed), new Map(copy.unsaved)];
    const messageIds = [...owed.keys()];
    const surfaces = messageIds.length > 0 ? this.#options.surfaces : [];
    const outcomes = await Promise.allSettled([
      this.#write([...unsaved.keys()]).then(() => crossOff(copy.unsaved, unsaved)),
      ...surfaces.map((surface) => askSurface(() => surface.purge(messageIds))),
    ]);
    for (const outcome of [...listed, ...outcomes]) if (outcome.status === "rejected") throw outcome.reason;
    crossOff(copy.owed, owed);
    return rebuild === undefined && !this.#checkSurfaces ? cursor : undefined;
  });

  async #write(changed: string[]): Promise<void> {
    const { messages, looks, cursor, wanted, owed, rebuild, clock } = this.#copy;
    const { account, store } = this.#options;
    await store.write({
      remove: changed.filter((messageId) => !messages.has(messageId)),
      put: changed.flatMap((messageId) => messages.get(messageId) ?? []),
      progress: {
        account,
        cursor,
        wanted: [...wanted.keys()],
        owed: [...owed.keys(), ...looks.keys()],
        rebuilding: rebuild !== undefined,
        skew: clock.skew,
      },
    });
  }

  /** After a start or a reset, a surface may have messages whose deletion this device will never hear of. */
  async #findStrays(): Promise<void> {
    const copy = this.#copy;
    if (copy.rebuild !== undefined) this.#checkSurfaces = true;
    if (copy.rebuild !== undefined || !this.#checkSurfaces) return;
    const lists = await Promise.allSettled(
      this.#options.surfaces.map((surface) => askSurface(() => surface.list?.() ?? [])),
    );
    const known = new Set(copy.ids());
    for (const list of lists) {
      if (list.status === "fulfilled") for (const id of [...list.value]) if (!known.has(id)) copy.drop(id);
    }
    for (const list of lists) if (list.status === "rejected") throw list.reason;
    this.#checkSurfaces = false;
  }
}
