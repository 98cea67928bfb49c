import { keyringFor } from "../../engine/db/installation.ts";
import { type StoreState, storeState } from "../../engine/db/state.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import { claimForFolder } from "./handover.ts";

/** The keyring is missing or wrong. Only a person can mend that, so the process ends. */
export class LostKeyring extends Refusal {}

/** Throws unless the store answers, is a folder's, and uses this keyring or none yet. */
export async function checkStore(engine: Engine, store: Store): Promise<StoreState> {
  await claimForFolder(store);
  const state = await storeState(store.database);
  try {
    if (state.keyringId !== null) keyringFor(engine, { store, keyringId: state.keyringId });
    return state;
  } catch (error) {
    const { file } = engine.settings.keyring;
    const cause =
      error instanceof Refusal ? causeOf(error) : `Store ${store.name} has a keyring, and ${file} is missing.`;
    throw new LostKeyring(
      "unavailable",
      `${cause} Run Lapse from the folder that has it, or put the file or its backup there. If it is lost for good, run \`lapse keyring abandon\`.`,
    );
  }
}
