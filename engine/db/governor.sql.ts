import { Refusal } from "../rules/refusal.ts";
import { readBookmark, writeBookmark } from "./bookmarks.sql.ts";
import type { Sql } from "./database.ts";

/** Where a store's rules come from. Two at once would each delete the other's policies. */
export const GOVERNORS = ["folder", "cluster"] as const;
export type Governor = (typeof GOVERNORS)[number];

const BOOKMARK = "governor";

const WAYS_OUT: Record<Governor, string> = {
  folder:
    "A cluster governs this store. To move it to a folder, save the cluster's manifests and its keyring here, and run `lapse handover --to folder`.",
  cluster:
    "A folder of manifests governs this store. To move it to this cluster, put the folder's keyring in the keyring Secret, apply the manifests, and run `lapse handover --to cluster`.",
};

export class OtherGovernor extends Refusal {}

/** Undefined in a new store, and in one that only release 0.1 has governed. */
export async function governorOf(sql: Sql): Promise<Governor | undefined> {
  return (await readBookmark<Governor>(sql, BOOKMARK))?.value;
}

/** Throws if the other governor has the store. A folder claims only a new store: a used one may be a cluster's. */
export async function claimStore(sql: Sql, claimant: Governor): Promise<Governor | undefined> {
  let governor = await governorOf(sql);
  if (governor === undefined) {
    await sql.query(
      `INSERT INTO lapse.bookmarks (name, value) SELECT $1, to_jsonb($2::text) FROM lapse.confirmation
        WHERE $2 = 'cluster' OR keyring_id IS NULL ON CONFLICT DO NOTHING`,
      [BOOKMARK, claimant],
    );
    governor = await governorOf(sql);
  }
  if (governor !== undefined && governor !== claimant) throw new OtherGovernor("unavailable", WAYS_OUT[claimant]);
  return governor;
}

/** The store then destroys nothing until the new governor has given it its holds, and confirmed it. */
export async function setGovernor(tx: Sql, governor: Governor): Promise<void> {
  await writeBookmark(tx, BOOKMARK, governor);
  await tx.query("UPDATE lapse.confirmation SET incarnation = NULL");
}
