// Writes the policies that nobody wrote: those of a map, and those of archive tables.

import { sha256 } from "../crypto/hashes.ts";
import type { Sql } from "../db/database.ts";
import { loadRules } from "../db/rules.sql.ts";
import type { Snapshot } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { reconsider } from "../expiry/sources.ts";
import { archivesIn, isFromArchive } from "../rules/archivePolicies.ts";
import { withArchives } from "../rules/derivedPolicies.ts";
import { isFromMap, liveMap, policiesIn } from "../rules/mapPolicies.ts";
import {
  blankPolicy,
  currentVersion,
  type DerivedPolicy,
  type Policy,
  type Rules,
  withVersion,
} from "../rules/rules.ts";
import { addVersion, type PolicyHead, policyHeads, retirePolicy } from "./versions.sql.ts";

export type Writing = Pick<Snapshot, "rules" | "now"> & { tx: Sql };

type Kind = (policy: { name: string }) => boolean;

interface Changes {
  unwanted: PolicyHead[];
  changed: (DerivedPolicy & { digest: string; head: PolicyHead | undefined })[];
}

async function changesTo(
  sql: Sql,
  namespace: string,
  isOfKind: Kind,
  wanted: readonly DerivedPolicy[],
): Promise<Changes> {
  const heads = (await policyHeads(sql)).filter((head) => head.namespace === namespace && isOfKind(head));
  const [byName, names] = [new Map(heads.map((head) => [head.name, head])), new Set(wanted.map(({ name }) => name))];
  return {
    unwanted: heads.filter(({ name, deleted }) => !deleted && !names.has(name)),
    changed: wanted
      .map((each) => ({ ...each, digest: sha256(each.written), head: byName.get(each.name) }))
      .filter(({ head, digest }) => head?.digest !== digest || head.deleted),
  };
}

/** Makes these the namespace's policies of their kind. It has to be behind the fence. */
export async function writeDerived(
  engine: Engine,
  { tx, rules, now }: Writing,
  isOfKind: Kind,
  wanted: readonly DerivedPolicy[],
): Promise<void> {
  const { namespace } = rules;
  const { unwanted, changed } = await changesTo(tx, namespace, isOfKind, wanted);
  for (const { id } of unwanted) await retirePolicy(tx, id, now);
  const stored: Policy[] = [];
  for (const { name, written, spec: after, digest, head } of changed) {
    const current = rules.policies.get(head?.id ?? 0) ?? blankPolicy(namespace, name, "table");
    const version = (head?.version ?? 0) + 1;
    const policyId = await addVersion(tx, { namespace, name, source: "table", version, digest, written }, now);
    stored.push({ ...withVersion(current, after, now), id: policyId });
    const before = currentVersion(current)?.spec;
    if (head) await reconsider(engine, tx, namespace, { kind: "version", policyId, before, after });
  }
  await engine.sources.table.guest?.claim(tx, rules, stored);
}

/** After a change of policies, in its transaction: no row is moved to an archive that holds and erasures do not reach. */
export async function renewArchives(engine: Engine, { tx, rules: earlier, now }: Writing): Promise<void> {
  const rules = { ...earlier, ...(await loadRules(tx, earlier.namespace)).rules };
  const wanted = (await engine.sources.table.guest?.deriveArchives(tx, rules)) ?? [];
  await writeDerived(engine, { tx, rules, now }, isFromArchive, wanted);
  const map = liveMap(withArchives(rules, wanted, now));
  if (map) await writeDerived(engine, { tx, rules, now }, isFromMap, policiesIn(map.spec));
}

/** Whether a write to the namespace's policies bears on an archive table, as this one's would. */
export function concernsArchives(rules: Rules, written?: Policy): boolean {
  const all = [...rules.policies.values(), ...(written ? [written] : [])];
  return all.some(
    (policy) => !policy.deleted && (isFromArchive(policy) || currentVersion(policy)?.spec.table?.archive?.table),
  );
}

/** Notices an archive that has been dropped or renamed, and a source whose keys have changed. It takes no lock if there is none. */
export async function followArchives(engine: Engine, { store, rules }: Snapshot): Promise<void> {
  const { guest } = engine.sources.table;
  if (!guest || !concernsArchives(rules)) return;
  const isBehind = await store.database.transaction(async (tx) => {
    const wanted = await guest.deriveArchives(tx, rules);
    const { unwanted, changed } = await changesTo(tx, rules.namespace, isFromArchive, wanted);
    if (unwanted.length + changed.length > 0) return true;
    const policies = archivesIn(rules).map(({ policy }) => policy);
    await guest.claim(tx, rules, policies);
    return false;
  });
  if (isBehind) await store.changingRules(rules.namespace, (tx, now) => renewArchives(engine, { tx, rules, now }));
}

/** The rules with the policies that their archive tables would have. It writes nothing. */
export async function plannedArchives(engine: Engine, { store, rules, now }: Snapshot): Promise<Rules> {
  const { guest } = engine.sources.table;
  if (!guest || !concernsArchives(rules)) return rules;
  return withArchives(rules, await store.database.transaction((tx) => guest.deriveArchives(tx, rules)), now);
}
