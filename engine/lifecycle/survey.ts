import { type Hold, HoldIndex, subjectsNamedBy } from "../rules/coverage.ts";
import type { Facts } from "../rules/facts.ts";
import { type Scope, SUBJECT_KINDS, type SubjectKind } from "../rules/hold.ts";
import { currentVersion, type Policy } from "../rules/rules.ts";
import type { Standing } from "../store/store.ts";
import type { Source } from "./source.ts";
import { SOURCE_BY_NAME } from "./sources.ts";

export interface CoveredPage {
  policy: Policy;
  source: Source;
  records: { record: Facts; holds: readonly Hold[] }[];
}

/** Pages of the namespace's records that any of `holds` covers, by the same matching that the verdict uses. */
export async function* coveredBy(
  standing: Standing,
  holds: readonly Hold[],
  whole = false,
): AsyncIterable<CoveredPage> {
  const index = new HoldIndex(holds);
  const scope: Scope = {
    ...subjectsNamedBy(holds),
    all: holds.some((hold) => hold.scope.all),
    from: null,
    until: null,
  };
  for (const source of Object.values(SOURCE_BY_NAME)) {
    for await (const { policy, records: page } of source.scan(standing, scope, whole)) {
      const records = page
        .map((record) => ({ record, holds: index.covering(record) }))
        .filter((covered) => covered.holds.length > 0);
      if (records.length > 0) yield { policy, source, records };
    }
  }
}

export interface Survey {
  /** Records covered, by the hold's name. */
  preserved: Map<string, number>;
  /** The subjects found on any covered record. */
  matched: Record<SubjectKind, Set<string>>;
}

/** Counts what each of a namespace's holds covers, over these stores, in one pass through their records. */
export async function surveyHolds(standings: readonly Standing[]): Promise<Survey> {
  const survey: Survey = {
    preserved: new Map(),
    matched: { accounts: new Set(), conversations: new Set(), records: new Set() },
  };
  for (const standing of standings) {
    const { holds } = standing.rules.holds;
    if (holds.length === 0) continue;
    const named = SUBJECT_KINDS.map((kind) => ({ kind, subjects: new Set(holds.flatMap(({ scope }) => scope[kind])) }));
    for await (const { records } of coveredBy(standing, holds)) {
      for (const { record, holds: covering } of records) {
        for (const { name } of covering) survey.preserved.set(name, (survey.preserved.get(name) ?? 0) + 1);
        for (const { kind, subjects } of named) {
          for (const subject of record[kind]) if (subjects.has(subject)) survey.matched[kind].add(subject);
        }
      }
    }
  }
  return survey;
}

/** The table policies that have no column for any of the hold's kinds of subject, and so expire rows that it cannot reach. */
export function tablesOutOfReach(standings: readonly Standing[], scope: Scope): string[] {
  const kinds = SUBJECT_KINDS.filter((kind) => scope[kind].length > 0);
  const policies = scope.all ? [] : standings.flatMap(({ rules }) => [...rules.policies.values()]);
  const unreached = policies.filter((policy) => {
    const table = currentVersion(policy)?.spec.table;
    return table && !policy.retired && kinds.every((kind) => table.subjects[kind].length === 0);
  });
  return unreached.map(({ name }) => name);
}
