// An empty list says only that Lapse has done what it set out to do. Before a request is complete, the tables are searched.

import type { Sql } from "../db/database.ts";
import type { Snapshot } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import type { Left, Search } from "../expiry/reporting.ts";
import { placesOf } from "../expiry/sources.ts";
import { sumOf } from "../rules/count.ts";
import { DAY } from "../rules/duration.ts";
import type { Erasure } from "../rules/erasure.ts";
import { DUTIES, PERIODS } from "../runtime/periods.ts";

/** What a hold or a minimum keeps may stay for years. */
const REST_UNDER_OBLIGATION = DAY;

export interface StoredSearch {
  erasureId: number;
  found: Search;
  nextAt: number;
}

export function isClear({ policies, unmapped }: Search): boolean {
  return unmapped.length === 0 && policies.every(({ nearMatches }) => nearMatches === 0);
}

export function readSearches(sql: Sql, erasureIds: readonly number[]): Promise<StoredSearch[]> {
  const text = `SELECT erasure_id AS "erasureId", found, lapse.ms(next_at) AS "nextAt" FROM lapse.erasure_searches WHERE erasure_id = ANY($1::int[])`;
  return sql.query(text, [erasureIds]);
}

/** When it is worth searching again, for an erasure that has nothing left to do. */
export function isSearchDue(last: StoredSearch | undefined, now: number, isKept: boolean): boolean {
  if (!last) return true;
  if (!isClear(last.found)) return last.nextAt <= now;
  return !isKept || last.nextAt + REST_UNDER_OBLIGATION <= now;
}

/** Searches one store for an open erasure. The rows that are still on its lists are not counted again. */
export async function searchStore(
  engine: Engine,
  snapshot: Snapshot,
  erasure: Erasure,
  listed: readonly Left[],
): Promise<StoredSearch> {
  const startedAt = performance.now();
  const all = await Array.fromAsync(Object.values(engine.sources), ({ guest }) => guest?.search(snapshot, erasure));
  const inCopies = await Array.fromAsync(placesOf(engine), ({ place }) => place.search?.(engine, snapshot, erasure));
  const copied = inCopies.flatMap((search) => search?.policies ?? []);
  const inTables = all.flatMap((search) => search?.policies ?? []);
  // A deleted policy has no table to search, but may have left an archive.
  const ofDeleted = copied.filter(({ policyId }) => snapshot.rules.policies.get(policyId)?.deleted);
  const policies = inTables.map((each) => {
    const isOwn = ({ policyId }: { policyId: number }): boolean => policyId === each.policyId;
    const unlisted = Math.max(0, each.rows - sumOf(listed.filter(isOwn), ({ records }) => records));
    const more = (count: "rows" | "nearMatches"): number => sumOf(copied.filter(isOwn), (own) => own[count]);
    return { ...each, rows: unlisted + more("rows"), nearMatches: each.nearMatches + more("nearMatches") };
  });
  const rest = Math.max(PERIODS.search, (performance.now() - startedAt) / DUTIES.search);
  return {
    erasureId: erasure.id,
    found: {
      policies: [...policies, ...ofDeleted],
      unmapped: [...all, ...inCopies].flatMap((search) => search?.unmapped ?? []),
    },
    nextAt: snapshot.now + rest,
  };
}

export async function saveSearch(sql: Sql, erasureId: number, search: StoredSearch | undefined): Promise<void> {
  if (!search) return void (await sql.query("DELETE FROM lapse.erasure_searches WHERE erasure_id = $1", [erasureId]));
  const { found, nextAt } = search;
  await sql.query(
    `INSERT INTO lapse.erasure_searches SELECT id, $2, lapse.at($3) FROM lapse.erasures WHERE id = $1 AND accounts IS NOT NULL
     ON CONFLICT (erasure_id) DO UPDATE SET found = $2, next_at = lapse.at($3)`,
    [erasureId, JSON.stringify(found), nextAt],
  );
}

/** A new map or policy may cover the very table that kept an erasure open, so its next search need not wait. */
export async function hastenSearches(tx: Sql, namespace: string): Promise<void> {
  await tx.query(
    `UPDATE lapse.erasure_searches SET next_at = now()
      WHERE next_at > now() AND erasure_id IN (SELECT id FROM lapse.erasures WHERE namespace = $1)`,
    [namespace],
  );
}
