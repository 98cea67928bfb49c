import { mkdirSync, readdirSync, realpathSync, symlinkSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import type { Installation } from "../../engine/db/installation.ts";
import { storeState } from "../../engine/db/state.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import { Refusal } from "../../engine/rules/refusal.ts";

// An installation's rule backups and notes are in one folder, its home, which is named after a store's identity: another
// database run from the same place must not inherit its holds. The other stores' identities are links to it, so that
// any one store is enough to find it.

const IDENTITY = /^[0-9a-f-]{36}$/;

/** The store that stands for the whole installation. */
export function firstStore({ stores }: Installation): Store {
  return (stores.get("default") ?? stores.values().next().value) as Store;
}

/** Every store, the first one first. */
export function storesInOrder(engine: Installation): Store[] {
  return [...new Set([firstStore(engine), ...engine.stores.values()])];
}

async function pathOf(folder: string, { database }: Store): Promise<string> {
  return join(folder, (await storeState(database)).id);
}

/** The home folder, found through the id of any of these stores. */
export async function findHome(
  engine: Installation,
  folder: string,
  answering: readonly Store[],
): Promise<string | undefined> {
  for (const store of storesInOrder(engine).filter((each) => answering.includes(each))) {
    const path = await pathOf(folder, store);
    const home = unlessAbsent(() => realpathSync(path));
    if (home) return home;
  }
  return undefined;
}

/** The home that `findHome` finds, or else the place for a new one. */
export async function chooseHome(engine: Installation, folder: string, answering: readonly Store[]): Promise<string> {
  const found = await findHome(engine, folder, answering);
  if (found) return found;
  const stores = storesInOrder(engine);
  const away = stores.find((store) => !answering.includes(store));
  if (away && unlessAbsent(() => readdirSync(folder))?.some((name) => IDENTITY.test(name)))
    throw new Refusal(
      "unavailable",
      `Store ${away.name} does not answer, and only it can say which rule backups in ${folder} are this installation's. Run Lapse once with every store up.`,
    );
  return pathOf(folder, stores.find((store) => answering.includes(store)) as Store);
}

/** Makes a symlink from the store's id to the home folder. */
export async function linkToHome(engine: Installation, folder: string, home: string, store: Store): Promise<void> {
  const path = await pathOf(folder, store);
  try {
    mkdirSync(home, { recursive: true, mode: 0o700 });
    if (!unlessAbsent(() => realpathSync(path)))
      symlinkSync(realpathSync(dirname(home)) === realpathSync(folder) ? basename(home) : home, path);
  } catch (err) {
    // Holds can be placed without it.
    engine.log.warn({ store: store.name, err }, "the folder for rule backups could not be made");
    return;
  }
  if (store === firstStore(engine) && realpathSync(path) !== realpathSync(home))
    throw new Refusal(
      "unavailable",
      `Its rule backups are in ${path}, which this run does not use. Start Lapse again.`,
    );
}

/** Undefined only on ENOENT. Any other error is thrown, since an unreadable folder may have a hold or a pause. */
export function unlessAbsent<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw error;
  }
}
