import { withSavepoint } from "../../../../db/transactions.sql.ts";
import type { Candidates } from "../../../../expiry/work.ts";
import { NO_SUBJECTS } from "../../plan/subjects.ts";
import type { RowPlace } from "../place.ts";
import { continueReview, reviewOf, workIn } from "../reviews.ts";
import { exported } from "../undo/place.ts";
import {
  ARCHIVE,
  bundlesAfter,
  checkBundlesAgain,
  countLeftInBundles,
  HAS_UPKEEP,
  readTroubles,
} from "./bundles.sql.ts";
import { archivedRowsOf, findArchived, type InBundle, listArchived } from "./reading.ts";
import { mayHave } from "./search.ts";
import { tendArchives } from "./upkeep.ts";

const askForReview = reviewOf(ARCHIVE, "lapse.archive_bundles WHERE policy_id = p.id");

/** Parquet files in archive targets. A batch may not wait for a network, so here it only marks the bundles that `tend` then reads. */
export const archivePlace: RowPlace<InBundle> = {
  ...workIn(ARCHIVE, `SELECT 0 AS "policyId", '' AS namespace, '' AS scan, 0 AS slices WHERE false`),
  hasUpkeep: HAS_UPKEEP,
  lockCandidates(batch): Promise<Candidates<InBundle>> {
    const { engine, tx, rules } = batch;
    return continueReview(batch, ARCHIVE, async ({ position, erasedAt }) => {
      const page = await bundlesAfter(tx, rules.namespace, position);
      const named = { ...NO_SUBJECTS, accounts: rules.erasures.accountsIn(undefined) };
      // If the index cannot be asked, every file is read, and the cause shows there.
      const search = (): Promise<typeof page> => mayHave(tx, engine.keyring(), rules, page, named, true);
      const erased = erasedAt === null ? [] : await withSavepoint(tx, search).catch(() => page);
      await checkBundlesAgain(tx, page, erased, erasedAt);
      return { last: page.at(-1)?.serial };
    });
  },
  reconsider: (tx, namespace, change) =>
    askForReview(tx, namespace, change.kind === "erasure" ? change.effectiveAt : undefined),
  destroy: () => Promise.reject(new Error("An archived row is destroyed in a copy.")),
  identify: ({ id }) => ({ id }),
  tend: tendArchives,
  troubles: ({ database }) => readTroubles(database),
  find: findArchived,
  rowsOf: archivedRowsOf,
  list: listArchived,
  exportRecords: async (_engine, _snapshot, records) => records.map(exported),
  surveyErasures: ({ store, rules }) => countLeftInBundles(store.database, rules.namespace),
  keepFiles: async () => [],
};
