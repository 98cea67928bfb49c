import { appendEntry } from "../audit/entries.sql.ts";
import type { Sql } from "../db/database.ts";
import type { Store } from "../db/store.ts";
import { hastenSearches } from "../erasures/searches.ts";
import type { Engine } from "../expiry/engine.ts";
import type { Objection } from "../expiry/reporting.ts";
import { reconsider } from "../expiry/sources.ts";
import type { RuleChange } from "../expiry/work.ts";
import { agesInWords, type PolicySpec } from "../rules/policy.ts";
import { Refusal } from "../rules/refusal.ts";
import type { ResourceName } from "../rules/resource.ts";
import { currentVersion, isTemplate, partsOf } from "../rules/rules.ts";
import { admit, proposalIn } from "./admission.ts";
import { concernsArchives, renewArchives } from "./derived.ts";
import { replaceParts } from "./schemas.ts";
import { addVersion, type NewVersion, type PolicyHead, policyHeads, retirePolicy } from "./versions.sql.ts";

async function setSuspended(tx: Sql, policyId: number, suspended: boolean, now: number): Promise<void> {
  await tx.query(
    `UPDATE lapse.policies
        SET suspended = $2, stamp = gen_random_uuid(), resumed_at = CASE WHEN $2 THEN resumed_at ELSE lapse.at($3) END
      WHERE id = $1 AND suspended <> $2`,
    [policyId, suspended, now],
  );
}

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
  const goesOn = (head: PolicyHead): boolean =>
    head.source === version?.source && head.isTemplate === isTemplate(version.spec);
  // Deleting a policy ends its suspension: nobody could lift it later, and its records would never expire.
  const wantsSuspended = (head: PolicyHead): boolean => suspended && change !== "delete" && (!version || goesOn(head));
  const deleting = change ? live.filter((head) => !goesOn(head)) : [];
  if (!version && deleting.length === 0 && live.every((head) => head.suspended === wantsSuspended(head)))
    return undefined;

  return store.changingRules(namespace, async (tx, now) => {
    const stamps = (heads: readonly PolicyHead[]): string => heads.map(({ stamp }) => stamp).join();
    if (stamps(await policyHeads(tx, { namespace, name })) !== stamps(seen))
      throw new Refusal("unavailable", "Another operator changed the policy at the same time.");
    const snapshot = await store.snapshotIn(tx, namespace);
    const proposal = version && {
      ...proposalIn(snapshot, version, version.spec),
      tx,
      schemas: version.schemas,
    };
    const objection = proposal && (await admit(engine, version, version.spec, [proposal])).objection;
    if (objection) return objection;
    const audit = (event: string, { source, version }: PolicyHead | NewVersion, more = {}): Promise<number> => {
      const detail = { policy: name, event, source, version, ...more };
      return appendEntry(tx, { at: now, namespace, kind: "policy", detail });
    };
    const finish = async (change: RuleChange): Promise<undefined> => {
      if (concernsArchives(snapshot.rules, proposal?.proposed))
        await renewArchives(engine, { tx, rules: snapshot.rules, now });
      await hastenSearches(tx, namespace);
      await reconsider(engine, tx, namespace, change);
    };
    for (const head of deleting) {
      await retirePolicy(tx, head.id, now);
      await audit("retired", head);
    }
    for (const head of live) {
      if (goesOn(head) || head.suspended === wantsSuspended(head)) continue;
      await setSuspended(tx, head.id, wantsSuspended(head), now);
      await audit(wantsSuspended(head) ? "suspended" : "resumed", head);
    }
    if (!proposal) return finish({ kind: "resume" });
    const { source, digest, spec: after } = version;
    const policyId = await addVersion(tx, version, now);
    await setSuspended(tx, policyId, suspended, now);
    await audit("inForce", version, { digest, ages: agesInWords(after), suspended, ...version.authorship });
    const written = { ...proposal.proposed, id: policyId };
    if (version.schemas)
      await replaceParts(engine, { ...proposal, tx, now }, written, version.version, version.schemas);
    else await engine.sources[source].guest?.claim(tx, proposal.rules, [written]);
    const before = currentVersion(proposal.current)?.spec;
    return finish({ kind: "version", policyId, before, after });
  });
}

/** Has policies in force, of one namespace and source, note what they now govern: a table may have been renamed, or swapped for another. */
export async function renewClaims(engine: Engine, store: Store, heads: readonly PolicyHead[]): Promise<void> {
  const claim = heads[0] && engine.sources[heads[0].source].guest?.claim;
  if (!heads[0] || !claim) return;
  const { rules } = await store.snapshot(heads[0].namespace);
  const policies = heads.flatMap(({ id, isTemplate }) =>
    isTemplate ? [...partsOf(rules, id).values()].filter(({ deleted }) => !deleted) : (rules.policies.get(id) ?? []),
  );
  await store.database.transaction((tx) => claim(tx, rules, policies));
}
