import type { Sql } from "../../../db/database.ts";
import type { Batch, CheckedPurge } from "../../../expiry/engine.ts";
import type { PurgeItem } from "../../../expiry/purgeTarget.ts";
import type { Tombstone } from "../../../expiry/tombstones.sql.ts";
import type { Row } from "../scan/row.ts";
import { archivePlace } from "./archive/place.ts";
import { type FileOrigin, findFileColumns } from "./files.ts";
import { heldPlace } from "./held/place.ts";
import { livePlace } from "./live/place.ts";
import type { RowPlace } from "./place.ts";
import { undoPlace } from "./undo/place.ts";

/** Searched in this order. A row moves only from its table to a copy, so a search finds one that moves meanwhile. */
export const PLACES: readonly [RowPlace<Row>, ...RowPlace[]] = [livePlace, undoPlace, heldPlace, archivePlace];

/** Checks the files before each attempt at a purge: a new row or a copy may have started to use one. */
export async function beginFilePurge(batch: Batch, tombstone: Tombstone): Promise<CheckedPurge> {
  const { items, kind, policyId } = tombstone;
  const purge = { kind, policyId, origin: tombstone.origin as FileOrigin };
  async function unused(tx: Sql): Promise<PurgeItem[]> {
    const asking = { ...batch, tx, purge, columns: await findFileColumns(tx, purge) };
    let files = (items as readonly PurgeItem[]).map(({ id }) => id);
    for (const place of PLACES) {
      const kept = new Set(files.length > 0 ? await place.keepFiles(asking, files) : []);
      files = files.filter((file) => !kept.has(file));
    }
    return files.map((id) => ({ id }));
  }
  return { items: [...items], screen: async () => ({ send: await batch.store.database.transaction(unused) }) };
}
