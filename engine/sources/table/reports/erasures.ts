import { PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { Erasure } from "../../../rules/erasure.ts";
import type { Impact } from "../../../rules/guard.ts";
import type { Policy } from "../../../rules/rules.ts";
import { prepare } from "../plan/prepare.ts";
import { countRowsOf, listRows } from "../scan/erasureList.sql.ts";
import { accountValues } from "../scan/erasureList.ts";
import { despiteFailures } from "../sql/failures.sql.ts";
import { countAllRows } from "./impact.ts";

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
