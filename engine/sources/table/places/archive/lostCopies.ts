// A store that has gone back in time can have copies whose keys were shredded since, once their rows had been uploaded.

import type { Snapshot } from "../../../../db/store.ts";
import type { Engine } from "../../../../expiry/engine.ts";
import { copiesWithoutKeys } from "../undo/copy.ts";

export interface LostCopy {
  id: string;
  destroyedAt: number;
  isNeeded: boolean;
}

/** The policy's copies that are on their way to a target, and have no key. */
export async function lostCopies(engine: Engine, snapshot: Snapshot, policyId: number): Promise<LostCopy[]> {
  const { database } = snapshot.store;
  const text = `SELECT id, lapse.ms(destroyed_at) AS "destroyedAt", needed_until > now() AS "isNeeded"
    FROM lapse.undo_copies WHERE archive IS NOT NULL AND policy_id = $1`;
  const read = (): Promise<LostCopy[]> => database.query(text, [policyId]);
  const ids = (await read()).map(({ id }) => id);
  const keyless = ids.length > 0 ? await copiesWithoutKeys({ ...snapshot, engine, tx: database }, ids) : [];
  // One that has ended meanwhile has lost its key too.
  return keyless.length > 0 ? (await read()).filter(({ id }) => keyless.includes(id)) : [];
}
