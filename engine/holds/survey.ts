import type { Snapshot } from "../db/store.ts";
import type { Engine, Place } from "../expiry/engine.ts";
import { placesOf } from "../expiry/sources.ts";
import { type Hold, HoldIndex, subjectsNamedBy } from "../rules/coverage.ts";
import type { Facts } from "../rules/facts.ts";
import { type Scope, SUBJECT_KINDS, type SubjectKind } from "../rules/hold.ts";
import { accountInWords, personIn } from "../rules/people.ts";
import type { Policy } from "../rules/rules.ts";

const UNMATCHED_SHOWN = 50;

export interface CoveredPage {
  policy: Policy;
  place: Place;
  hasCopies: boolean;
  records: { record: Facts; holds: readonly Hold[] }[];
}

/** Pages of the namespace's records that any of `holds` covers, by the same matching that the verdict uses. */
export async function* coveredBy(
  engine: Engine,
  snapshot: Snapshot,
  holds: readonly Hold[],
  forExport = false,
): AsyncIterable<CoveredPage> {
  const index = new HoldIndex(holds);
  const all = holds.some((hold) => hold.scope.all);
  const scope: Scope = { ...subjectsNamedBy(holds), all, from: null, until: null };
  // Copies come after their records, so that a row which the application deletes meanwhile is in one or both.
  for (const { place, hasCopies } of placesOf(engine).filter(({ hasCopies }) => forExport || !hasCopies)) {
    for await (const { policy, records: page } of place.list(engine, snapshot, scope, forExport)) {
      const records = page
        .map((record) => ({ record, holds: index.covering(record) }))
        .filter((covered) => covered.holds.length > 0);
      if (records.length > 0) yield { policy, place, hasCopies, records };
    }
  }
}

/** Which of some holds' subjects have been found on a record. */
export class Matches {
  readonly #missing: { kind: SubjectKind; subjects: Set<string> }[];

  constructor(holds: readonly Pick<Hold, "scope">[]) {
    const named = subjectsNamedBy(holds);
    this.#missing = SUBJECT_KINDS.map((kind) => ({ kind, subjects: new Set(named[kind]) }));
  }

  note(record: Facts): void {
    for (const { kind, subjects } of this.#missing) for (const subject of record[kind]) subjects.delete(subject);
  }

  /** The first of a hold's subjects that match nothing so far, and may be typos. */
  unmatchedIn(scope: Scope): string[] {
    return this.#missing
      .flatMap(({ kind, subjects }) =>
        scope[kind]
          .filter((subject) => subjects.has(subject))
          .map((subject) => `${personIn(subject) ? "people" : kind}: ${accountInWords(subject)}`),
      )
      .slice(0, UNMATCHED_SHOWN);
  }
}

/** Counts what each of a namespace's holds covers, by its name, in one pass through these stores' records. */
export async function surveyHolds(
  engine: Engine,
  snapshots: readonly Snapshot[],
): Promise<{ preserved: Map<string, number>; matches: Matches }> {
  const preserved = new Map<string, number>();
  const matches = new Matches(snapshots.flatMap(({ rules }) => rules.holds.holds));
  for (const snapshot of snapshots) {
    const { holds } = snapshot.rules.holds;
    if (holds.length === 0) continue;
    for await (const { records } of coveredBy(engine, snapshot, holds)) {
      for (const { record, holds: covering } of records) {
        for (const { name } of covering) preserved.set(name, (preserved.get(name) ?? 0) + 1);
        matches.note(record);
      }
    }
  }
  return { preserved, matches };
}
