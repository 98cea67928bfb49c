// What stops a policy that fills an archive table, or empties one, and shows only beside the namespace's other policies.

import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { areKin, type Relation } from "../catalog/relations.sql.ts";
import { Unusable } from "../catalog/requirements.ts";
import type { Archive, Inheritance } from "./inheritance.ts";
import type { FileColumn, Move } from "./plan.ts";

export function filesLeftBehind([file]: readonly FileColumn[]): Unusable | undefined {
  if (!file) return undefined;
  return new Unusable(
    "ArchiveUnfit",
    `Policy ${file.policy} removes the files in ${file.through.sql}.${file.column.sql} with their rows, so an archived row would name a file that is gone. Remove its purgeId, or this policy's archive.`,
  );
}

/** One that was dropped and made again has lost the policy through which it is reached, until the operator has seen it. */
export function unknownArchive(moves: readonly Move[], { lineages }: Inheritance): Unusable | undefined {
  const unknown = moves.find(({ to }) => !lineages.some(({ oid }) => oid === to.oid))?.to.sql;
  const message = `Holds and erasures do not reach ${unknown} yet. Rows are moved again once the operator has noted it.`;
  return unknown === undefined ? undefined : new Unusable("ArchiveUnfit", message);
}

/** Archived dependents are found through their parent. Without it, no hold or erasure would reach them. */
export function orphaning(
  archive: Archive | undefined,
  spec: TableSpec,
  listed: readonly Relation[],
  { archives }: Inheritance,
): Unusable | undefined {
  if (!archive || spec.archived || spec.isFromMap || spec.clear) return undefined;
  const left = archives.filter(
    ({ table }) =>
      table !== archive.table &&
      archive.spec.cascade.includes(table.sql) &&
      !listed.some((each) => areKin(each, table.oid)),
  );
  if (left.length === 0) return undefined;
  const names = left.map(({ table }) => table.sql).join(", ");
  return new Unusable(
    "UnlistedCascade",
    `Rows of ${names} were archived with those of ${archive.table.sql}, and would be left to nobody. Add ${names} to cascade.`,
  );
}
