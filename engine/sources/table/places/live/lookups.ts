import { PATIENT_LIMITS } from "../../../../db/database.ts";
import type { Snapshot } from "../../../../db/store.ts";
import type { Engine } from "../../../../expiry/engine.ts";
import { subjectsNamedBy } from "../../../../rules/coverage.ts";
import { HOUR } from "../../../../rules/duration.ts";
import type { Scope } from "../../../../rules/hold.ts";
import type { Policy } from "../../../../rules/rules.ts";
import { policiesOf } from "../../../../rules/rules.ts";
import { Unusable } from "../../catalog/unusable.ts";
import { mergeKeys } from "../../plan/plan.ts";
import { prepareToRead } from "../../plan/prepare.ts";
import type { Prepared } from "../../plan/prepared.ts";
import { subjectName } from "../../plan/subjectColumns.ts";
import { canonicalValues, SubjectMatcher } from "../../plan/subjects.ts";
import { rowsWithSubjects, rowsWithValue } from "../../scan/lookups.sql.ts";
import type { Row } from "../../scan/row.ts";
import { toRow } from "../../scan/row.ts";
import { guarded } from "../../sql/failures.sql.ts";

export async function* listRows(
  snapshot: Snapshot,
  scope: Scope,
  whole: boolean,
): AsyncIterable<{ policy: Policy; records: Row[] }> {
  const { store, rules } = snapshot;
  const all: { policy: Policy; prepared: Prepared }[] = [];
  for (const policy of policiesOf(snapshot.rules, "table")) {
    const prepared = await prepareToRead(snapshot, policy);
    // An export that left a governed table out would look complete.
    if (prepared instanceof Unusable && whole && !policy.deleted)
      throw new Unusable(prepared.reason, `Policy ${policy.name}: ${prepared.message}`);
    if (!(prepared instanceof Unusable)) all.push({ policy, prepared });
  }
  all.sort((first, second) => Number(first.policy.deleted) - Number(second.policy.deleted));
  const sharing = Map.groupBy(
    all,
    ({ prepared: { plan } }) => `${plan.table.oid} ${plan.subjects.map(subjectName).sort()}`,
  );
  for (const group of sharing.values()) {
    const preserving = mergeKeys(group.flatMap(({ prepared }) => prepared.plan.preserving));
    for (const [index, { policy, prepared }] of group.entries()) {
      const { subjects } = prepared.plan;
      const wanted = await SubjectMatcher.of(store.database, subjects, scope);
      // A row also has to show the other holds that cover it.
      const named = subjectsNamedBy([{ scope }, ...rules.holds.holds]);
      const matcher = await SubjectMatcher.of(store.database, subjects, named);
      const earlier = group.slice(0, index).map((other) => other.prepared.plan);
      const scan = {
        values: scope.all ? undefined : wanted.values(),
        earlier,
        isLast: index === group.length - 1,
        whole,
      };
      // Pages that have been handed on cannot be read again, so no expression may fail.
      const readable = snapshot.keyringId === null ? prepared.plan : guarded(prepared.plan, true);
      const plan = { ...readable, subjects: matcher.columns, preserving };
      for await (const page of rowsWithSubjects(store.database, plan, scan)) {
        yield { policy, records: page.map((raw) => toRow(raw, prepared, matcher)) };
      }
    }
  }
}

export async function findRows(
  _engine: Engine,
  snapshot: Snapshot,
  policy: Policy,
  id: string,
): Promise<(Row & { note?: string })[]> {
  const { store } = snapshot;
  const prepared = policy.deleted ? undefined : await prepareToRead(snapshot, policy, HOUR);
  if (!prepared || prepared instanceof Unusable) return [];
  const [column, ...others] = prepared.plan.identity;
  const [value] = column && others.length === 0 ? await canonicalValues(store.database, column, [id]) : [];
  if (!column || !value) return [];
  const found = await store.database.transaction(
    (tx) => rowsWithValue(tx, guarded(prepared.plan, true), policy.id, column, value),
    PATIENT_LIMITS,
  );
  return found.map((raw) => ({
    ...toRow(raw, prepared),
    ...(raw.cause && { note: `It is blocked (${raw.cause}), and will be tried again.` }),
  }));
}
