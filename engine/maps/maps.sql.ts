import type { Sql } from "../db/database.ts";
import type { ResourceName } from "../rules/resource.ts";

export interface StoredMap extends ResourceName {
  /** Changes with every write. */
  stamp: string;
  digest: string;
  deleted: boolean;
}

/** A store has one map for each namespace. */
export function storedMaps(sql: Sql, namespace: string | null = null): Promise<StoredMap[]> {
  const text =
    "SELECT namespace, name, stamp, digest, retired_at IS NOT NULL AS deleted FROM lapse.data_maps WHERE coalesce(namespace = $1, true)";
  return sql.query(text, [namespace]);
}

export async function storeMap(
  tx: Sql,
  { namespace, name }: ResourceName,
  digest: string,
  written: unknown,
): Promise<void> {
  await tx.query(
    `INSERT INTO lapse.data_maps (namespace, name, digest, spec) VALUES ($1, $2, $3, $4)
     ON CONFLICT (namespace) DO UPDATE SET name = $2, digest = $3, spec = $4, retired_at = NULL, stamp = gen_random_uuid()`,
    [namespace, name, digest, JSON.stringify(written)],
  );
}

export async function retireMap(tx: Sql, namespace: string, now: number): Promise<void> {
  await tx.query(
    "UPDATE lapse.data_maps SET retired_at = lapse.at($2), stamp = gen_random_uuid() WHERE namespace = $1",
    [namespace, now],
  );
  await dropRetiredMap(tx, namespace);
}

/** A deleted map stays only while a hold may rely on it, or one that cannot be read. */
export async function dropRetiredMap(tx: Sql, namespace: string): Promise<void> {
  await tx.query(
    `DELETE FROM lapse.data_maps WHERE namespace = $1 AND retired_at IS NOT NULL
        AND NOT EXISTS (SELECT FROM lapse.holds WHERE namespace = $1 AND released_at IS NULL)
        AND NOT EXISTS (SELECT FROM lapse.namespaces WHERE name = $1 AND unreadable_holds <> '{}')`,
    [namespace],
  );
}
