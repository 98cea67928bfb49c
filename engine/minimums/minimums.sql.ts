import { one, type Sql } from "../db/database.ts";
import { noEarlierPurge, RuleTable, type StoredRule } from "../holds/ruleTable.ts";

/** Until it has been Active once, its `effectiveAt` is null and it can be rewritten freely. */
export interface StoredMinimum extends StoredRule {
  spec: unknown;
  /** Whether its latest spec is Active. */
  isEffective: boolean;
}

export const minimumTable = new RuleTable<StoredMinimum>(
  "minimum",
  `spec, coalesce(effective_at > lengthened_at, false) AS "isEffective"`,
);

export type MinimumOrder = Pick<StoredMinimum, "namespace" | "name" | "uid" | "spec">;

export function writeMinimum(tx: Sql, order: MinimumOrder, now: number): Promise<StoredMinimum> {
  const { namespace, name, uid, spec } = order;
  return one(
    tx,
    `INSERT INTO lapse.minimums AS old (namespace, name, uid, spec, lengthened_at) VALUES ($1, $2, $3, $4, lapse.at($5))
     ON CONFLICT (namespace, name) WHERE released_at IS NULL DO UPDATE
       SET uid = $3, spec = $4, stamp = gen_random_uuid(), relation = CASE WHEN old.effective_at IS NOT NULL THEN old.relation END,
           lengthened_at = CASE WHEN old.spec = excluded.spec THEN old.lengthened_at ELSE greatest(excluded.lengthened_at, old.effective_at) END
     RETURNING ${minimumTable.columns}`,
    [namespace, name, uid, JSON.stringify(spec), now],
  );
}

/** Undefined while a destroying purge that began before its latest spec is still in flight. */
export async function markEffective(tx: Sql, id: number, now: number): Promise<StoredMinimum | undefined> {
  const [minimum] = await tx.query<StoredMinimum>(
    `UPDATE lapse.minimums rule SET effective_at = greatest(lapse.at($2), lengthened_at) + interval '1 millisecond'
      WHERE id = $1 AND ${noEarlierPurge("lengthened_at")} RETURNING ${minimumTable.columns}`,
    [id, now],
  );
  return minimum;
}
