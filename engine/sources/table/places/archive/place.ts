import { withSavepoint } from "../../../../db/transactions.sql.ts";
import type { ArchiveTrouble } from "../../../../expiry/reporting.ts";
import type { Candidates } from "../../../../expiry/work.ts";
import { NO_SUBJECTS } from "../../plan/subjects.ts";
import type { RowPlace } from "../place.ts";
import { continueReview, policiesIn, reviewOf, workIn } from "../reviews.ts";
import { exported } from "../undo/place.ts";
import {
  ARCHIVE,
  bundlesAfter,
  checkBundlesAgain,
  countLeftInBundles,
  HAS_UPKEEP,
  readTroubles,
} from "./bundles.sql.ts";
import { addCheck, countLeftUnchecked, HAS_CHECK, readFailingChecks } from "./checks.sql.ts";
import { archivedRowsOf, searchArchived } from "./people.ts";
import { findArchived, type InBundle, listArchived } from "./reading.ts";
import { mayHave } from "./search.ts";
import { tendArchives } from "./upkeep.ts";

const askForReview = reviewOf(ARCHIVE, "lapse.archive_bundles WHERE policy_id = p.id");

/** Parquet files in archive targets. A batch may not wait for a network, so here it only marks the bundles that `tend` then reads. */
export const archivePlace: RowPlace<InBundle> = {
  ...workIn(ARCHIVE),
  hasUpkeep: `${HAS_UPKEEP} OR ${HAS_CHECK}`,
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
  async reconsider(tx, namespace, change): Promise<void> {
    const target = change.kind === "version" && change.after.table?.archive?.target;
    if (target) await addCheck(tx, change.policyId, target);
    await askForReview(tx, namespace, change.kind === "erasure" ? change.effectiveAt : undefined);
  },
  destroy: () => Promise.reject(new Error("An archived row is destroyed in a copy.")),
  identify: ({ id }) => ({ id }),
  tend: tendArchives,
  async troubles({ database }): Promise<ArchiveTrouble[]> {
    const all = [...(await readFailingChecks(database)), ...(await readTroubles(database))];
    return [...new Map(all.map((each) => [`${each.policyId} ${each.target} ${!each.failure}`, each])).values()];
  },
  find: findArchived,
  rowsOf: archivedRowsOf,
  search: searchArchived,
  list: listArchived,
  exportRecords: async (_engine, _snapshot, records) => records.map(exported),
  surveyErasures: async ({ store, rules }) => [
    ...(await countLeftUnchecked(store.database, rules.namespace)),
    ...(await countLeftInBundles(store.database, rules.namespace)),
  ],
  policiesKept: policiesIn("lapse.archive_bundles"),
  keepFiles: async () => [],
};
