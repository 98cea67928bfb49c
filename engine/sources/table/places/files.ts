import { keyedHash } from "../../../crypto/hashes.ts";
import type { Sql } from "../../../db/database.ts";
import { keyringFor } from "../../../db/installation.ts";
import type { Engine } from "../../../expiry/engine.ts";
import { ITEMS_PER_PURGE } from "../../../expiry/purges.ts";
import type { Objection } from "../../../expiry/reporting.ts";
import type { Batch } from "../../../expiry/source.ts";
import { type Cleanup, PURGE } from "../../../expiry/tombstones.sql.ts";
import { chunks } from "../../../rules/chunks.ts";
import { append, type Edges } from "../cascade/removal.ts";
import type { TablePlan } from "../plan/plan.ts";
import { type RowKey, rowsIn } from "../sql/locations.sql.ts";
import { type Filed, readFiles, unusedFiles } from "./files.sql.ts";

/** A namespace's name ends at a character that none has, and comes before anything that the namespace chooses. */
const OWN_PREFIX = /^[^{]*\{namespace\}[^a-z0-9{-]/;

export function fileHash(batch: Pick<Batch, "engine" | "store" | "keyringId" | "policy">, file: string): string {
  return keyedHash(keyringFor(batch.engine, batch), "file", batch.policy.namespace, file).toString("base64", 0, 12);
}

/** A file, after the place of its column in a list of those. */
export type File = [column: number, id: string];

/** The files of these locked rows. */
export async function filesOf(tx: Sql, { files }: TablePlan, rows: readonly RowKey[]): Promise<Edges<File>> {
  const found: Edges<File> = new Map();
  for (const [index, column] of files.entries()) {
    const own = rowsIn(rowsIn(rows, column.table.family), column.through.family);
    for (const { key, file } of own.length > 0 ? await readFiles(tx, column, own) : [])
      append(found, key, [index, file]);
  }
  return found;
}

/** What the targets are owed, now that the rows with these files have gone. */
export async function purgesOf(
  batch: Batch,
  columns: readonly (Filed | undefined)[],
  files: readonly File[],
  owedSince: number,
): Promise<Cleanup[]> {
  const owed = new Map<string, Set<string>>();
  for (const [index, column] of columns.entries()) {
    const distinct = [...new Set(files.flatMap(([at, id]) => (at === index ? id : [])))];
    if (!column || distinct.length === 0) continue;
    const unused = new Set(
      await unusedFiles(
        batch.tx,
        column,
        distinct,
        distinct.map((file) => fileHash(batch, file)),
      ),
    );
    for (const target of column.targets) owed.set(target, unused.union(owed.get(target) ?? new Set()));
  }
  return [...owed].flatMap(([target, ids]) =>
    chunks([...ids], ITEMS_PER_PURGE).map(
      (page): Cleanup => ({
        kind: PURGE + target,
        stage: "destroy",
        conditional: false,
        items: page.map((id) => ({ id })),
        owedSince,
      }),
    ),
  );
}

/** A tenant writes its own table's values, so it could name any key that the target's templates can make. */
export function sharedTarget({ settings }: Engine, names: readonly string[]): Objection | undefined {
  const shared = names.find((name) => {
    const { s3, redis, namespaces } = settings.purgeTargets[name] ?? {};
    return namespaces?.length !== 1 && (s3 ?? redis)?.keys.some((template) => !OWN_PREFIX.test(template));
  });
  if (shared === undefined) return undefined;
  return {
    reason: "SharedPurgeTarget",
    message: `The purge target ${shared} is open to other namespaces, whose keys a row could name. Begin each of its keys with "{namespace}/", or open it to one namespace.`,
  };
}
