import type { Sql } from "../../../db/database.ts";
import type { Place } from "../../../expiry/engine.ts";
import type { Facts, OrphanFacts } from "../../../rules/facts.ts";
import type { AskingAboutFiles } from "./files.ts";

/** Somewhere that a row's data can be. */
export interface RowPlace<R extends Facts | OrphanFacts = Facts | OrphanFacts> extends Place<R> {
  /**
   * Returns the files that this place still uses, which must not be purged yet.
   * A copy takes their purge over, to run when it ends.
   */
  keepFiles(asking: AskingAboutFiles, files: readonly string[]): Promise<string[]>;
  /** Records that could not be judged, by policy and cause. */
  countBlocked?(sql: Sql): Promise<{ policyId: number; cause: string; records: number }[]>;
}
