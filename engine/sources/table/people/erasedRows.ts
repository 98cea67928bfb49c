// Lapse remembers which rows an erasure took, to tell a row that a backup has brought back from one that was made later.

import { keyedHash } from "../../../crypto/hashes.ts";
import { PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { Batch, Engine } from "../../../expiry/engine.ts";
import type { Reappearance } from "../../../expiry/reporting.ts";
import type { Erasure } from "../../../rules/erasure.ts";
import { Unusable } from "../catalog/requirements.ts";
import { owningOf } from "../map/owning.ts";
import { prepareToRead } from "../plan/prepare.ts";
import { listKeyOf } from "../scan/erasureList.sql.ts";
import { isUncleared } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";

/** A key can be an e-mail address, so it is hashed under a secret. */
function hashOf(engine: Engine, key: string, parameters: Parameters): string {
  const secret = keyedHash(engine.keyring(), "erased row").toString("hex");
  return `substr(sha256(convert_to(${parameters.add(secret)} || (${key})::text, 'UTF8')), 1, 16)`;
}

/** Notes that these entries of an erasure's list are done. */
export async function rememberErased({ tx, engine }: Batch, entryIds: readonly number[]): Promise<void> {
  const parameters = new Parameters();
  await tx.query(
    `INSERT INTO lapse.erased_rows SELECT erasure_id, policy_id, ${hashOf(engine, "key", parameters)} FROM lapse.erasure_rows
      WHERE id = ANY(${parameters.add(entryIds)}::int8[]) ON CONFLICT DO NOTHING`,
    parameters.values,
  );
}

/** A row is back if it has an erased row's key and account, and is not cleared. */
export async function findErased(
  engine: Engine,
  snapshot: Snapshot,
  erasures: readonly Erasure[],
): Promise<Reappearance[]> {
  const { store, rules } = snapshot;
  const taken = await store.database.query<{ policyId: number; erasureIds: number[] }>(
    `SELECT policy_id AS "policyId", array_agg(erasure_id) AS "erasureIds" FROM lapse.erased
      WHERE erasure_id = ANY($1::int[]) AND records > 0 GROUP BY 1`,
    [erasures.map(({ id }) => id)],
  );
  const found: Reappearance[] = [];
  for (const { policyId, erasureIds } of taken) {
    const policy = rules.policies.get(policyId);
    const prepared = policy?.source === "table" ? await prepareToRead(snapshot, policy) : undefined;
    if (!prepared || prepared instanceof Unusable) continue;
    const { plan } = prepared;
    const accounts = erasures.flatMap((each) => (erasureIds.includes(each.id) ? each.accounts : []));
    const count = async (tx: Sql): Promise<Omit<Reappearance, "table">[]> => {
      const [parameters, { isTaken }] = [new Parameters(), await owningOf(tx, plan, accounts)];
      return tx.query(
        `SELECT erasure_id AS "erasureId", count(*)::int AS rows FROM lapse.erased_rows JOIN (
           SELECT ${hashOf(engine, listKeyOf(plan), parameters)} AS key_hash FROM ${plan.table.sql} t
            WHERE ${isTaken(parameters)} AND ${isUncleared(plan.clear)}) present USING (key_hash)
          WHERE erasure_id = ANY(${parameters.add(erasureIds)}::int[]) AND policy_id = ${policyId} GROUP BY 1`,
        parameters.values,
      );
    };
    for (const each of await store.database.transaction(count, PATIENT_LIMITS))
      found.push({ ...each, table: plan.table.sql });
  }
  return found;
}
