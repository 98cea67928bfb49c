import type { Snapshot, Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { type KeptByMinimum, type Left, OBLIGATION, type Search, WAITING } from "../expiry/reporting.ts";
import { placesOf } from "../expiry/sources.ts";
import { type CleanupSummary, summariseCleanups } from "../expiry/tombstones.sql.ts";
import { mergeCounts } from "../rules/count.ts";
import { formatInstant, formatInstantOrNull } from "../rules/instant.ts";
import { isFromMap, isMapped, liveMap, MAP_PREFIX } from "../rules/mapPolicies.ts";
import { areUniversal } from "../rules/people.ts";
import type { SourceName } from "../rules/policy.ts";
import { isOptedIn } from "../rules/reach.ts";
import { currentVersion, type Policy } from "../rules/rules.ts";
import { erasedBy, erasuresNamed, erasuresSince, noteHadRows, type StoredErasure } from "./erasures.sql.ts";
import { noteReappeared, recall } from "./ledger.ts";
import { isClear, isSearchDue, readSearches, saveSearch, searchStore } from "./searches.ts";
import { endErasure, extendErasure } from "./write.ts";

/** In `blockedBy`: `lapse pause` is all that keeps them. */
export const PAUSED = "Paused";

/** What an erasure has done under one policy, in one store. */
export interface PolicyOutcome {
  store: string;
  policy: string;
  source: SourceName;
  table?: string | undefined;
  /** Set where the rows stay, and these columns were cleared. */
  columns?: string[] | undefined;
  erased: number;
  dependents: number;
  /** Undo copies of rows, and records removed from purge targets. */
  copies: number;
  firstErasedAt: string | null;
  lastErasedAt: string | null;
  /** Under a legal obligation, which is all that is said of it. */
  kept: number;
  remaining: number;
  blockedBy: Record<string, number>;
  /** Found by the search, and left: rows that the policy's `where` or `condition` spares, and rows that were made or changed later. */
  spared?: number | undefined;
  later?: number | undefined;
  /** Rows that may be the account's, or someone else's. They keep the request open. */
  nearMatches?: number | undefined;
  /** Rows that someone who stays has too. */
  shared?: number | undefined;
  /** Where the map says `keep`: its reason. The rows count as `spared`. */
  keep?: string | undefined;
  minimums?: KeptByMinimum[] | undefined;
  /** A key is still to be shredded, or a purge is still owed. */
  awaitsPurge: boolean;
}

export interface ErasureReport
  extends Pick<StoredErasure, "namespace" | "name" | "reference" | "accountHashes" | "reached"> {
  /** "noMatch" is complete, with nothing found. "reappeared" was complete, and erased rows are back. */
  state: "open" | "complete" | "noMatch" | "reappeared" | "withdrawn";
  effectiveAt: string;
  endedAt: string | null;
  /** Set if it has been carried out again, after a restore. */
  firstCompletedAt?: string | undefined;
  /** The erased rows that are back, counted by table. */
  reappeared?: Record<string, number> | undefined;
  places: PolicyOutcome[];
  notReached: string[];
  /** Tables that have the person's rows, or may, and that nothing takes. They keep the request open. */
  unmapped: (Search["unmapped"][number] & { store: string })[];
}

interface Part {
  store: Store;
  stored: StoredErasure;
  search: Search | undefined;
  /** Nothing is left, by its lists and by a search that has just been made. */
  isDone: boolean;
  places: PolicyOutcome[];
  notReached: string[];
}

function isOpen({ completedAt, withdrawnAt }: StoredErasure): boolean {
  return completedAt === null && withdrawnAt === null;
}

function stateOf(parts: readonly Part[], lacksStore: boolean): ErasureReport["state"] {
  const stored = parts.map((part) => part.stored);
  if (stored.some(({ withdrawnAt }) => withdrawnAt !== null)) return "withdrawn";
  if (lacksStore || stored.some(isOpen)) return "open";
  if (stored.some(({ reappeared }) => reappeared)) return "reappeared";
  const hasFound = ({ erased, copies, spared, later, shared }: PolicyOutcome): unknown =>
    erased || copies || spared || later || shared;
  const hasMatched = parts.some(
    ({ places, stored }) => stored.hadRows || stored.firstCompletedAt !== null || places.some(hasFound),
  );
  return hasMatched ? "complete" : "noMatch";
}

/** How far each of a namespace's erasures has got, in these stores. With `completing`, one that has left nothing ends. With `searching`, all are searched for afresh. */
export async function reportErasures(
  engine: Engine,
  stores: readonly Store[],
  namespace: string,
  names: readonly string[],
  completing = false,
  searching = false,
): Promise<ErasureReport[]> {
  const surveys = await Array.fromAsync(stores, (store) =>
    surveyStore(engine, store, namespace, names, completing, searching),
  );
  const reports: ErasureReport[] = [];
  const allParts = surveys.flatMap((survey) => survey.parts);
  for (const [name, parts] of Map.groupBy(allParts, ({ stored }) => stored.name)) {
    const { reference, accountHashes, reached } = (parts[0] as Part).stored;
    const elsewhere = surveys.filter((survey) => !survey.parts.some(({ stored }) => stored.name === name));
    const missed = [...parts.map((part) => part.notReached), ...elsewhere.map((survey) => survey.withAccounts)];
    const notReached = [...new Set(missed.flat())].sort();
    const open = parts.filter(({ stored }) => isOpen(stored));
    const lacksStore = elsewhere.some(({ store }) => reached.some((place) => place.startsWith(`${store.name}/`)));
    const isDone = !lacksStore && open.every((part) => part.isDone);
    if (completing && isDone && open.length > 0) {
      for (const { store, stored } of open) await endErasure(store, stored, { event: "completed", notReached });
      reports.push(...(await reportErasures(engine, stores, namespace, [name])));
      continue;
    }
    const state = stateOf(parts, lacksStore);
    const firstCompletedAt = Math.min(...parts.map(({ stored }) => stored.firstCompletedAt ?? Infinity));
    const endedAt = Math.max(...parts.map(({ stored }) => stored.completedAt ?? stored.withdrawnAt ?? Infinity));
    reports.push({
      namespace,
      name,
      reference,
      accountHashes,
      reached,
      state,
      effectiveAt: formatInstant(Math.min(...parts.map(({ stored }) => stored.effectiveAt))),
      endedAt: state === "open" ? null : formatInstantOrNull(endedAt),
      firstCompletedAt: formatInstantOrNull(firstCompletedAt) ?? undefined,
      reappeared: state === "reappeared" ? mergeCounts(parts.map(({ stored }) => stored.reappeared ?? {})) : undefined,
      places: parts.flatMap(({ places }) => places.toSorted((a, b) => a.policy.localeCompare(b.policy, "en"))),
      unmapped: parts.flatMap(
        ({ store, search }) => search?.unmapped.map((each) => ({ store: store.name, ...each })) ?? [],
      ),
      notReached: state === "open" ? notReached : [...new Set(parts.flatMap(({ stored }) => stored.notReached ?? []))],
    });
  }
  return reports;
}

/** Every open erasure, and those that ended after an instant. */
export async function reportErasuresSince(
  engine: Engine,
  stores: readonly Store[],
  { endedAfter = Infinity, completing = false } = {},
): Promise<ErasureReport[]> {
  const found = (await Promise.all(stores.map(({ database }) => erasuresSince(database, endedAfter)))).flat();
  const reports: ErasureReport[] = [];
  for (const [namespace, group] of Map.groupBy(found, (erasure) => erasure.namespace)) {
    const names = group.map(({ name }) => name);
    reports.push(...(await reportErasures(engine, stores, namespace, names, completing)));
  }
  return reports;
}

/** Reads what is left, then what is gone, then the purges owed. Records move in that order, so none is missed. */
async function surveyStore(
  engine: Engine,
  store: Store,
  namespace: string,
  names: readonly string[],
  hastening: boolean,
  searching: boolean,
): Promise<{ store: Store; parts: Part[]; withAccounts: string[] }> {
  const snapshot = await store.snapshot(namespace);
  const read = (): Promise<StoredErasure[]> => erasuresNamed(store.database, namespace, names);
  if (searching)
    await noteReappeared(
      engine,
      snapshot,
      (await read()).filter(({ completedAt }) => completedAt !== null),
    );
  const found = await read();
  const allLeft: (Left & { isCopy: boolean })[] = [];
  for (const { place, hasCopies } of found.some(isOpen) ? placesOf(engine) : [])
    for (const each of await place.surveyErasures(snapshot, hastening)) allLeft.push({ ...each, isCopy: hasCopies });
  const ids = found.map(({ id }) => id);
  const erasedByErasure = Map.groupBy(await erasedBy(store.database, ids), ({ erasureId }) => erasureId);
  const owed = await summariseCleanups(store.database);
  const withAccounts = policiesWithAccounts(snapshot);

  const searches = await readSearches(store.database, ids);
  const leftBy = Map.groupBy(allLeft, ({ erasureId }) => erasureId);
  const parts = await Array.fromAsync(found, async (stored): Promise<Part> => {
    const [left, erased] = [leftBy.get(stored.id) ?? [], erasedByErasure.get(stored.id) ?? []];
    // A policy that cannot be read may still have the account's records.
    const isReached = (policy: Policy): boolean =>
      stored.policyIds.includes(policy.id) && (isOptedIn(policy) || policy.fault !== null);
    const reachesMap = stored.reached.some((place) => place.startsWith(`${store.name}/${MAP_PREFIX}`));
    const outcomeOf = (policy: Policy, wasFound = false): PolicyOutcome | undefined => {
      const gone = erased.find(({ policyId }) => policyId === policy.id);
      // A policy that the erasure does not reach keeps its own rows. Its copies may still have another policy's.
      const own = left.filter((each) => each.policyId === policy.id && (isReached(policy) || each.isCopy));
      const isListed = isOpen(stored) ? isReached(policy) || own.length > 0 : stored.policyIds.includes(policy.id);
      if (!gone && !isListed && !wasFound && !(reachesMap && isFromMap(policy) && !policy.deleted)) return undefined;
      const counts: Record<string, number> = policy.fault !== null && isOpen(stored) ? { UnreadablePolicy: 1 } : {};
      const stop = snapshot.rules.stoppedBy === "paused" ? PAUSED : policy.suspended ? "Suspended" : WAITING;
      for (const { cause: found, records } of own) {
        const cause = found === WAITING ? stop : found;
        counts[cause] = (counts[cause] ?? 0) + records;
      }
      const { [OBLIGATION]: kept = 0, [WAITING]: waiting = 0, ...blockedBy } = counts;
      const { table } = currentVersion(policy)?.spec ?? {};
      const lastGoneAt = Math.max(stored.effectiveAt, gone?.lastAt ?? 0);
      const isAwaited = ({ policyId, kind, owedSince }: CleanupSummary): boolean => {
        const { waitsForReplicas } = engine.sources[policy.source].cleanups?.[kind] ?? {};
        return (
          policyId === policy.id && owedSince <= lastGoneAt + (waitsForReplicas ? store.settings.maxReplicaLag : 0)
        );
      };
      return {
        store: store.name,
        policy: policy.name,
        source: policy.source,
        table: table?.name,
        columns: table?.clear && Object.keys(table.clear),
        keep: table?.keep,
        erased: gone?.records ?? 0,
        dependents: gone?.dependents ?? 0,
        copies: gone?.copies ?? 0,
        kept,
        blockedBy,
        firstErasedAt: formatInstantOrNull(gone?.firstAt ?? null),
        lastErasedAt: formatInstantOrNull(gone?.lastAt ?? null),
        remaining: Object.values(blockedBy).reduce((sum, records) => sum + records, waiting),
        awaitsPurge: isOpen(stored) && owed.some(isAwaited),
      };
    };
    const outcomes = new Map([...snapshot.rules.policies].map(([id, policy]) => [id, outcomeOf(policy)]));
    const places = [...outcomes.values()].filter((place) => place !== undefined);
    const isCopiesOnly = ({ id, name, schema }: Policy): boolean =>
      !schema && !stored.policyIds.includes(id) && stored.reached.includes(`${store.name}/${name}`);
    const leftRows = (policy: Policy): boolean =>
      policy.deleted &&
      (isCopiesOnly(policy) || left.some(({ policyId, isCopy }) => policyId === policy.id && !isCopy));
    const concerned = [
      ...withAccounts.filter((policy) => !(reachesMap && isCoveredByMap(snapshot, policy))),
      ...[...snapshot.rules.policies.values()].filter(leftRows),
    ];
    // The search answers for the schemas that a reached template has come to cover since.
    const isSearched = ({ name, schema }: Policy): boolean =>
      schema !== undefined && stored.reached.includes(`${store.name}/${name}`);
    const notReached = concerned
      .filter((policy) => !isReached(policy) && (!isSearched(policy) || !isOptedIn(policy)))
      .map(({ name }) => name);

    const open =
      snapshot.rules.erasures.erasures.find(({ id }) => id === stored.id) ??
      (searching ? recall(engine, stored) : undefined);
    const isIdle = places.every(({ remaining, awaitsPurge }) => remaining === 0 && !awaitsPurge);
    const isKept = places.some(({ kept }) => kept > 0);
    // A copy that waits has only not been looked at yet.
    const hasRows = left.some(({ isCopy, cause }) => !isCopy || cause === OBLIGATION);
    if (hastening && !stored.hadRows && hasRows) await noteHadRows(store.database, stored.id);
    let search = searches.find(({ erasureId }) => erasureId === stored.id);
    const isFresh =
      open !== undefined && (searching || (hastening && isIdle && isSearchDue(search, snapshot.now, isKept)));
    if (isFresh) {
      const listed = left.filter((each) => !each.isCopy);
      const awaited = new Set(search?.found.unmapped.flatMap(({ table, policyId }) => (policyId ? [] : table)));
      search = await searchStore(engine, snapshot, open, listed);
      const mayExtend = (table: string, policyId: number): boolean =>
        snapshot.rules.policies.get(policyId)?.schema === undefined ? awaited.has(table) : areUniversal(open.accounts);
      const mapped = search.found.unmapped.flatMap(({ table, policyId, isArchive }) =>
        policyId && (isArchive || mayExtend(table, policyId)) ? policyId : [],
      );
      if (hastening && mapped.length > 0 && (await extendErasure(engine, snapshot, stored, mapped))) search = undefined;
      if (hastening) await saveSearch(store.database, stored.id, search);
    }
    for (const { policyId, rows, spared, ...counts } of search?.found.policies ?? []) {
      const policy = snapshot.rules.policies.get(policyId);
      // A deleted policy's archive may have nothing but near matches.
      const place = outcomes.get(policyId) ?? (policy && counts.nearMatches > 0 ? outcomeOf(policy, true) : undefined);
      if (place && !places.includes(place)) places.push(place);
      if (place) Object.assign(place, counts, place.keep ? { spared: rows } : { spared, later: rows });
    }
    for (const { policyId, minimum, records: rows, until = Infinity } of left) {
      const [place, rule] = [outcomes.get(policyId), snapshot.rules.minimums.find(({ name }) => name === minimum)];
      if (place && rule)
        place.minimums = [...(place.minimums ?? []), { reason: rule.reason, rows, until: formatInstantOrNull(until) }];
    }
    const isDone = isFresh && isIdle && !isKept && search !== undefined && isClear(search.found);
    return { store, stored, places, notReached, search: search?.found, isDone };
  });
  return { store, parts, withAccounts: withAccounts.map(({ name }) => name) };
}

export function policiesWithAccounts({ rules }: Snapshot): Policy[] {
  const hasAccounts = (policy: Policy): boolean =>
    isFromMap(policy) ? isOptedIn(policy) : currentVersion(policy)?.spec.table?.subjects.accounts.length !== 0;
  return [...rules.policies.values()].filter((policy) => !policy.deleted && hasAccounts(policy));
}

/** Whether the map, and not the policy, says what an erasure does to its table. */
export function isCoveredByMap({ rules }: Snapshot, policy: Policy): boolean {
  const { table } = currentVersion(policy)?.spec ?? {};
  return table !== undefined && liveMap(rules) !== undefined && isMapped(rules, table);
}
