import { appendEntry } from "../audit/entries.sql.ts";
import type { Store } from "../db/store.ts";
import { currentVersion } from "../rules/rules.ts";
import { countTowardsBreaker, setTripped } from "./breaker.sql.ts";
import type { Batch, Engine } from "./engine.ts";
import { reconsider } from "./sources.ts";

/** Undoes a batch that would take its policy past `guard.maxPerHour`. */
export class PastHourlyLimit extends Error {}

export async function requireWithinHourlyLimit({ tx, policy }: Batch, records: number): Promise<void> {
  const limit = currentVersion(policy)?.spec.guard.maxPerHour;
  if (limit !== undefined && records > 0 && (await countTowardsBreaker(tx, policy.id, records)) > limit)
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
