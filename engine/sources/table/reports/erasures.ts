import { PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import { type Left, OBLIGATION } from "../../../expiry/reporting.ts";
import type { Erasure } from "../../../rules/erasure.ts";
import type { Impact } from "../../../rules/guard.ts";
import { type Policy, policiesOf } from "../../../rules/rules.ts";
import { Unusable } from "../catalog/unusable.ts";
import { heldCopiesIn } from "../places/held/copies.ts";
import type { TablePlan } from "../plan/plan.ts";
import { prepare } from "../plan/prepared.ts";
import { NO_SUBJECTS, SubjectMatcher } from "../plan/subjects.ts";
import { type AccountValues, countLeft, countRowsOf, listRows } from "../scan/erasureList.sql.ts";
import { despiteFailures } from "../sql/failures.sql.ts";
import { countAllRows } from "./impact.ts";
import { prepareToRead } from "./lookups.ts";

export async function accountValues(sql: Sql, plan: TablePlan, accounts: readonly string[]): Promise<AccountValues> {
  return (await SubjectMatcher.of(sql, plan.accounts, { ...NO_SUBJECTS, accounts })).values();
}

export async function erasureImpact(
  { store: { database }, rules }: Snapshot,
  policy: Policy,
  accounts: readonly string[],
): Promise<Pick<Impact, "withinHour" | "total">> {
  const { plan } = await database.transaction((tx) => prepare(tx, policy, rules, false));
  const values = await accountValues(database, plan, accounts);
  const count = (tx: Sql): Promise<number> => despiteFailures(tx, plan, (safe) => countRowsOf(tx, safe, values));
  return { withinHour: await database.transaction(count, PATIENT_LIMITS), total: await countAllRows(database, plan) };
}

export async function listForErasure(
  tx: Sql,
  { rules }: Snapshot,
  policy: Policy,
  { id, accounts }: Pick<Erasure, "id" | "accounts">,
): Promise<void> {
  const { plan } = await prepare(tx, policy, rules, false);
  await listRows(tx, plan, id, policy.id, await accountValues(tx, plan, accounts));
}

export async function surveyListed(snapshot: Snapshot): Promise<Left[]> {
  const { store, rules } = snapshot;
  const left = await countLeft(
    store.database,
    rules.erasures.erasures.map(({ id }) => id),
  );
  // What the application has deleted under a hold is on no list, and is still kept.
  for (const policy of rules.holds.holds.length > 0 ? policiesOf(rules, "table") : []) {
    const accounts = rules.erasures.accountsIn(policy.id);
    const prepared = accounts.length > 0 ? await prepareToRead(snapshot, policy) : undefined;
    if (!prepared || prepared instanceof Unusable) continue;
    for await (const page of heldCopiesIn(snapshot, { ...NO_SUBJECTS, accounts }, prepared.plan.table.sql))
      for (const { id } of page.flatMap((copy) => rules.erasures.naming(policy.id, copy.accounts)))
        left.push({ erasureId: id, policyId: policy.id, cause: OBLIGATION, records: 1, isCopy: true });
  }
  return left;
}
