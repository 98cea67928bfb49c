import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { chooseHome, linkToHome } from "../../operator/folder/homeFolder.ts";
import type { Start } from "../../operator/folder/instance.ts";
import { LOCAL_FOLDER } from "../installation.ts";
import { setUpSchemas } from "../local.ts";

export interface SetUp extends Start {
  /** The folder for rule backups, checkpoints and pauses. */
  home: string;
}

/** Sets up the stores that answer. It refuses only if none does, or if the keys have a database of their own that fails. */
export async function setUpStores(engine: Engine): Promise<SetUp> {
  const stores = [...engine.stores.values()];
  const ready = new Set<Store>();
  async function migrate(store: Store): Promise<void> {
    if (ready.has(store)) return;
    const keys = engine.keys === store.database ? engine.keys : undefined;
    await setUpSchemas({ ...engine, stores: new Map([[store.name, store]]), keys });
    ready.add(store);
  }
  const outcomes = await Promise.allSettled(stores.map(migrate));
  if (ready.size === 0) throw (outcomes[0] as PromiseRejectedResult).reason;
  if (!stores.some(({ database }) => database === engine.keys)) await setUpSchemas({ ...engine, stores: new Map() });
  const home = await chooseHome(engine, LOCAL_FOLDER, [...ready]);
  return {
    home,
    isNew: !existsSync(join(home, "checkpoints")),
    setUp: (store) => migrate(store).then(() => linkToHome(engine, LOCAL_FOLDER, home, store)),
  };
}
