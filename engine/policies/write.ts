import { appendEntry } from "../audit/entries.sql.ts";
import type { Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import type { Objection } from "../expiry/reporting.ts";
import { reconsider } from "../expiry/sources.ts";
import { agesInWords, type PolicySpec } from "../rules/policy.ts";
import { Refusal } from "../rules/refusal.ts";
import type { ResourceName } from "../rules/resource.ts";
import { currentVersion } from "../rules/rules.ts";
import { admit, proposalIn } from "./admission.ts";
import {
  addVersion,
  markDeleted,
  type NewVersion,
  type PolicyHead,
  policyHeads,
  setSuspended,
} from "./policies.sql.ts";

export interface PolicyWrite extends ResourceName {
  /** The store's rows from before the resource was read. If they have changed, this write may be the older one. */
  seen: readonly PolicyHead[];
  /** A version to put in force, or "delete". Undefined leaves the version as it is. */
  change: (NewVersion & { spec: PolicySpec }) | "delete" | undefined;
  suspended: boolean;
}

/**
 * Changes a policy in one store, through the fence. It takes no lock if there is nothing to change.
 * A new version is admitted again there, since a hold may have arrived while the guard was counting.
 */
export async function writePolicy(engine: Engine, store: Store, write: PolicyWrite): Promise<Objection | undefined> {
  const { namespace, name, seen, change, suspended } = write;
  const live = seen.filter((head) => !head.deleted);
  const version = change === "delete" ? undefined : change;
  // With the resource gone, nobody could lift a suspension, and the promises in flight would never be kept.
  const wantsSuspended = (head: PolicyHead): boolean =>
    suspended && change !== "delete" && (!version || head.source === version.source);
  const deleting = change ? live.filter((head) => head.source !== version?.source) : [];
  if (!version && deleting.length === 0 && live.every((head) => head.suspended === wantsSuspended(head)))
    return undefined;

  return store.changingRules(namespace, async (tx, now) => {
    const stamps = (heads: readonly PolicyHead[]): string => heads.map(({ stamp }) => stamp).join();
    if (stamps(await policyHeads(tx, { namespace, name })) !== stamps(seen))
      throw new Refusal("unavailable", "Another operator changed the policy at the same time.");
    const proposal = version && { ...proposalIn(await store.snapshotIn(tx, namespace), version, version.spec), tx };
    const objection = proposal && (await admit(engine, version, version.spec, [proposal])).objection;
    if (objection) return objection;
    const audit = (event: string, { source, version }: PolicyHead | NewVersion, more = {}): Promise<number> => {
      const detail = { policy: name, event, source, version, ...more };
      return appendEntry(tx, { at: now, namespace, kind: "policy", detail });
    };
    for (const head of deleting) {
      await markDeleted(tx, head.id, now);
      await audit("retired", head);
    }
    for (const head of live) {
      if (head.source === version?.source || head.suspended === wantsSuspended(head)) continue;
      await setSuspended(tx, head.id, wantsSuspended(head), now);
      await audit(wantsSuspended(head) ? "suspended" : "resumed", head);
    }
    if (!proposal) return void (await reconsider(engine, tx, namespace, { kind: "resume" }));
    const { source, digest, spec: after } = version;
    const policyId = await addVersion(tx, version, now);
    await setSuspended(tx, policyId, suspended, now);
    await audit("inForce", version, { digest, ages: agesInWords(after), suspended });
    await engine.sources[source].guest?.claim(tx, proposal.rules, { ...proposal.proposed, id: policyId });
    const before = currentVersion(proposal.current)?.spec;
    return void (await reconsider(engine, tx, namespace, { kind: "version", policyId, before, after }));
  });
}

/** Has a policy in force note what it now governs: a table may have been renamed, or swapped for another. */
export async function renewClaims(engine: Engine, store: Store, { id, namespace, source }: PolicyHead): Promise<void> {
  const claim = engine.sources[source].guest?.claim;
  if (!claim) return;
  const { rules } = await store.snapshot(namespace);
  const policy = rules.policies.get(id);
  if (policy) await store.database.transaction((tx) => claim(tx, rules, policy));
}
