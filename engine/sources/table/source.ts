import { keyDatabase } from "../../db/installation.ts";
import type { Source } from "../../expiry/engine.ts";
import { SECOND } from "../../rules/duration.ts";
import { deleteKeys } from "../keys/keys.sql.ts";
import { sweepKeys } from "../keys/orphans.ts";
import { actionsInWords } from "./actions/actions.ts";
import { admitMap } from "./map/admit.ts";
import { drawMap } from "./map/draw.ts";
import { findErased } from "./people/erasedRows.ts";
import { identify, pinRowsInMap } from "./people/pins.ts";
import { rowsOfPeople } from "./people/rows.ts";
import { searchForErasure } from "./people/search.ts";
import { findUncovered } from "./people/uncovered.ts";
import { renewProtection } from "./places/held/protect.ts";
import { findRows } from "./places/live/place.ts";
import { readVacuums } from "./places/live/vacuum.sql.ts";
import { beginFilePurge, PLACES } from "./places/places.ts";
import { SHRED_COPY, UNDO_KEYS } from "./places/undo/copy.ts";
import { admitTable } from "./plan/admit.ts";
import { claimTables } from "./plan/claims.ts";
import { deriveArchives } from "./plan/lineage.ts";
import { admitMinimum, claimMinimum } from "./plan/minimums.ts";
import { schemasOf } from "./plan/parts.ts";
import { countRetainedRows } from "./reports/counts.sql.ts";
import { assessSchemas, erasureImpact, tableImpact } from "./reports/impact.ts";
import { measureTables } from "./reports/measure.ts";
import { listForErasure } from "./scan/erasureList.ts";
import type { Row } from "./scan/row.ts";

export const tableSource: Source<Row> = {
  places: PLACES,
  cleanups: {
    [SHRED_COPY]: {
      run: async (engine, ids) => void (await deleteKeys(keyDatabase(engine), ids)),
      waitsForReplicas: true,
      longestDelay: 5 * SECOND,
    },
  },
  beginPurge: beginFilePurge,
  orphans: { orphanKeys: (engine, store, hasTime) => sweepKeys(engine, store, UNDO_KEYS, hasTime) },
  chooseStores: (open, { table }) => open.filter(({ name }) => name === table?.store),
  admit: admitTable,
  impact: tableImpact,
  measure: measureTables,
  find: findRows,
  countRetained: countRetainedRows,
  erasureImpact,
  guest: {
    claim: claimTables,
    deriveArchives,
    schemasOf,
    assessSchemas,
    admitMinimum,
    claimMinimum,
    protect: renewProtection,
    identify,
    pinRows: pinRowsInMap,
    admitMap,
    findUncovered,
    drawMap,
    rowsOf: rowsOfPeople,
    listForErasure,
    search: searchForErasure,
    findErased,
    readVacuums,
    describe: actionsInWords,
  },
};
