import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Option } from "commander";
import type { Checkpoint } from "../engine/audit/seal.ts";
import { storeState } from "../engine/db/state.sql.ts";
import type { Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import { Refusal } from "../engine/rules/refusal.ts";
import { firstStore } from "../operator/folder/homeFolder.ts";
import { LOCAL_FOLDER } from "./installation.ts";

export function checkpointsOption(): Option {
  return new Option("--checkpoints <folder>", "the operator's checkpoints: a file for each store").env(
    "LAPSE_CHECKPOINTS",
  );
}

/** Reads a store's checkpoints from the folder that was named, or else from where `lapse run` and `lapse dev` keep them. */
export function checkpointsIn(engine: Engine, named: string | undefined): (store: Store) => Promise<Checkpoint[]> {
  if (named && !existsSync(named)) throw new Refusal("invalid", `There is no folder of checkpoints at ${named}.`);
  async function localFolder(): Promise<string> {
    const store = firstStore(engine);
    await store.requireSchema();
    return join(LOCAL_FOLDER, (await storeState(store.database)).id, "checkpoints");
  }
  return async ({ name }) => {
    const file = join(named ?? (await localFolder()), name);
    return existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : [];
  };
}
