import { appendEntry } from "../audit/entries.sql.ts";
import { one, type Sql } from "../db/database.ts";
import { LOCKS } from "../db/locks.ts";
import type { Store } from "../db/store.ts";
import { currentVersion } from "../rules/rules.ts";
import type { Batch, Engine } from "./engine.ts";
import { reconsider } from "./sources.ts";

/** Undoes a batch that would take its policy past `guard.maxPerHour`. */
export class PastHourlyLimit extends Error {}

export async function requireWithinHourlyLimit({ tx, policy }: Batch, records: number): Promise<void> {
  const limit = currentVersion(policy)?.spec.guard.maxPerHour;
  if (
    limit !== undefined &&
    records > 0 &&
    (await countTowardsBreaker(tx, policy.templateId ?? policy.id, records)) > limit
  )
    throw new PastHourlyLimit();
}

/** Trips a policy's breaker, or with `resumed` resets it. False if it was so already. */
export function setBreaker(
  engine: Engine,
  store: Store,
  { namespace, policyId }: { namespace: string; policyId: number },
  resumed?: { by: string; reason?: string | undefined },
): Promise<boolean> {
  return store.changingRules(namespace, async (tx, at) => {
    const policy = await setTripped(tx, policyId, !resumed);
    if (policy === undefined) return false;
    const detail = { policy, event: resumed ? "reset" : "tripped", ...resumed };
    await appendEntry(tx, { at, namespace, kind: "breaker", detail });
    if (resumed) await reconsider(engine, tx, namespace, { kind: "resume" });
    return true;
  });
}

/** Adds to a policy's count, and returns what it has destroyed within the last hour, to the minute. */
async function countTowardsBreaker(tx: Sql, policyId: number, records: number): Promise<number> {
  await tx.query(`SELECT pg_advisory_xact_lock(${LOCKS.breaker}, $1)`, [policyId]);
  const text = `WITH ended AS (DELETE FROM lapse.breaker_counts WHERE policy_id = $1 AND minute < now() - interval '61 minutes'),
      added AS (INSERT INTO lapse.breaker_counts AS old VALUES ($1, date_trunc('minute', now()), $2)
                ON CONFLICT (policy_id, minute) DO UPDATE SET records = old.records + $2)
    SELECT ($2 + coalesce(sum(records), 0))::float8 AS total FROM lapse.breaker_counts
     WHERE policy_id = $1 AND minute >= now() - interval '61 minutes'`;
  return (await one<{ total: number }>(tx, text, [policyId, records])).total;
}

/** Returns the policy's name, unless it was so already. Resetting gives it a whole new hour's worth. */
async function setTripped(tx: Sql, policyId: number, tripped: boolean): Promise<string | undefined> {
  const [changed] = await tx.query<{ name: string }>(
    `WITH whole AS (SELECT coalesce(template_id, id) FROM lapse.policies WHERE id = $1),
     changed AS (
       UPDATE lapse.policies SET tripped_at = CASE WHEN $2 THEN now() END, resumed_at = CASE WHEN $2 THEN resumed_at ELSE now() END
        WHERE id = (TABLE whole) AND (tripped_at IS NOT NULL) <> $2 RETURNING name),
     forgotten AS (DELETE FROM lapse.breaker_counts WHERE policy_id = (TABLE whole) AND NOT $2 AND EXISTS (TABLE changed))
     TABLE changed`,
    [policyId, tripped],
  );
  return changed?.name;
}
