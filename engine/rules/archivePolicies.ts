// Each archive table has a policy that nobody wrote, and that serves erasures alone. It says whose archive the table is,
// and it stays for as long as the table does, whatever becomes of the policy that filled it.

import { z } from "zod";
import { type DataMapSpec, entryNamed } from "./dataMap.ts";
import { guardSpec, type PolicySpec } from "./policy.ts";
import { currentVersion, type Policy, type Rules } from "./rules.ts";
import { type Archived, archivedSpec, type TableSpec, tableSpec } from "./tablePolicy.ts";

export const ARCHIVE_PREFIX = "archive:";

export function isFromArchive({ name }: { name: string }): boolean {
  return name.startsWith(ARCHIVE_PREFIX);
}

/** Such a policy's spec, as it is stored. */
export const archivePolicySpec = z
  .strictObject({ table: tableSpec, guard: guardSpec, erasure: z.boolean(), archived: archivedSpec })
  .transform(
    ({ table, archived, ...rest }): PolicySpec => ({
      ...rest,
      table: { ...table, archived },
      purge: [],
      suspend: false,
      dryRun: false,
    }),
  );

export interface ArchiveTable {
  policy: Policy;
  spec: TableSpec & { archived: Archived };
}

const known = new WeakMap<Rules["policies"], readonly ArchiveTable[]>();

/** A namespace's archive tables. Each may have further policies, which stand for others that erase from its source. */
export function archivesIn({ policies }: Pick<Rules, "policies">): readonly ArchiveTable[] {
  const found =
    known.get(policies) ??
    [...policies.values()].flatMap((policy) => {
      const spec = currentVersion(policy)?.spec.table;
      const isMain = spec?.archived && !policy.deleted && policy.name === ARCHIVE_PREFIX + spec.name;
      return isMain ? { policy, spec: spec as ArchiveTable["spec"] } : [];
    });
  known.set(policies, found);
  return found;
}

/** The map, with an entry for each archive of its tables. One that the map names itself stays as it was written. */
export function mapWithArchives(map: DataMapSpec, rules: Pick<Rules, "policies">): DataMapSpec {
  const written = Object.entries(map.tables).flatMap(([name, { archiveOf: _, ...entry }]) =>
    entry.isInherited ? [] : [[name, entry] as const],
  );
  const own = { ...map, tables: Object.fromEntries(written) };
  const tables: DataMapSpec["tables"] = { ...own.tables };
  for (const { spec } of archivesIn(rules)) {
    const [archiveOf, listed] = [entryNamed(own, spec.archived.of), entryNamed(own, spec.name)];
    const entry = archiveOf === undefined ? undefined : own.tables[listed ?? archiveOf];
    if (entry) tables[listed ?? spec.name] = { ...entry, archiveOf, isInherited: listed === undefined };
  }
  return { ...map, tables };
}
