import { appendEntry } from "../audit/entries.sql.ts";
import { keyedHash } from "../crypto/hashes.ts";
import { PATIENT_LIMITS, type Sql } from "../db/database.ts";
import type { Snapshot, Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { reconsider } from "../expiry/sources.ts";
import { brokenLimit } from "../rules/guard.ts";
import { isOptedIn } from "../rules/reach.ts";
import { Refusal } from "../rules/refusal.ts";
import { currentVersion, type Policy } from "../rules/rules.ts";
import {
  beginErasure,
  forgetErased,
  markEnded,
  markInEffect,
  type NewErasure,
  type StoredErasure,
} from "./erasures.sql.ts";
import { type Erasing, sealAccounts } from "./ledger.ts";

export interface ErasureOrder extends Erasing, Pick<NewErasure, "completedAt" | "isReapplied"> {
  namespace: string;
  name: string;
  reference: string;
  requestedBy?: string | undefined;
  /** As store/policy. */
  reached: string[];
  /** Set if it has taken effect before: in another store, or in this one before a restore. */
  effectiveAt?: number | undefined;
}

export function accountHashes(engine: Engine, namespace: string, accounts: readonly string[]): string[] {
  const hash = (account: string): string =>
    keyedHash(engine.keyring(), "erased account", namespace, account).toString("hex", 0, 16);
  return [...new Set(accounts)].map(hash).sort();
}

export function optedIn({ rules }: Snapshot): Policy[] {
  return [...rules.policies.values()].filter(isOptedIn);
}

export function placeOf(store: Store, policy: Policy): string {
  return `${store.name}/${policy.name}`;
}

export interface ErasureAssessment {
  byPolicy: { store: string; policy: string; records: number }[];
  records: number;
  /** Why it needs approval: it breaks a limit of a policy's guard, or an account stands for several people. */
  broken: string | undefined;
}

/** What erasing these accounts would reach, whatever keeps it. `plan`, `dryRun` and the guard all count this. */
export async function assessErasure(
  engine: Engine,
  snapshots: readonly Snapshot[],
  accounts: readonly string[],
): Promise<ErasureAssessment> {
  const assessment: ErasureAssessment = { byPolicy: [], records: 0, broken: undefined };
  const parts = snapshots.flatMap((snapshot) => optedIn(snapshot).map((policy) => ({ snapshot, policy })));
  for (const [name, stores] of Map.groupBy(parts, ({ policy }) => policy.name)) {
    const sum = { withinHour: 0, total: 0 };
    for (const { snapshot, policy } of stores) {
      const { withinHour, total } = await engine.sources[policy.source].erasureImpact(snapshot, policy, accounts);
      assessment.byPolicy.push({ store: snapshot.store.name, policy: name, records: withinHour });
      sum.withinHour += withinHour;
      sum.total += total;
    }
    const guards = stores.flatMap(({ policy }) => currentVersion(policy)?.spec.guard ?? []);
    const broken = brokenLimit(sum, guards);
    assessment.records += sum.withinHour;
    assessment.broken ??= broken && `${sum.withinHour} records of policy ${name} are ${broken}`;
  }
  assessment.broken ??= await ambiguityOf(engine, parts, accounts);
  return assessment;
}

/** Set if one account stands for several people, such as a customer and an employee who have the same number. */
async function ambiguityOf(
  engine: Engine,
  parts: readonly { snapshot: Snapshot; policy: Policy }[],
  accounts: readonly string[],
): Promise<string | undefined> {
  for (const own of Map.groupBy(parts, ({ snapshot }) => snapshot).values()) {
    const people = await Array.fromAsync(
      own,
      ({ snapshot, policy }) => engine.sources[policy.source].guest?.peopleNamed(snapshot, policy, accounts) ?? [],
    );
    for (const same of Map.groupBy(people.flat(), ({ account }) => account).values()) {
      const { size } = new Set(same.map(({ table, key }) => `${table} ${key}`));
      const tables = [...new Set(same.map(({ table }) => table))].sort();
      if (size > 1) return `one account stands for ${size} people, in ${tables.join(" and ")}`;
    }
  }
  return undefined;
}

function versions(policies: readonly Policy[]): string {
  const named = policies.map((policy) => `${policy.id} ${currentVersion(policy)?.version}`);
  return named.sort().join();
}

/** Puts an erasure into effect in one store. Listing a table's rows can take long, so that comes before the fence. */
export async function placeErasure(engine: Engine, store: Store, order: ErasureOrder): Promise<void> {
  const { namespace, name, reference, requestedBy, accounts } = order;
  const snapshot = await store.snapshot(namespace);
  const reachedIn = (rules: Snapshot): Policy[] =>
    optedIn(rules).filter((policy) => order.reached.includes(placeOf(store, policy)));
  const policies = reachedIn(snapshot);
  const list = async (tx: Sql): Promise<number | undefined> => {
    const sealed = sealAccounts(engine, order, order);
    const id = await beginErasure(tx, { ...order, sealed, accountHashes: accountHashes(engine, namespace, accounts) });
    if (id === undefined) return undefined;
    for (const policy of policies)
      await engine.sources[policy.source].guest?.listForErasure(tx, snapshot, policy, { id, accounts });
    return id;
  };
  const id = await store.database.transaction(list, PATIENT_LIMITS);
  if (id === undefined) return;
  await store.changingRules(namespace, async (tx, at) => {
    if (versions(reachedIn(await store.snapshotIn(tx, namespace))) !== versions(policies))
      throw new Refusal("unavailable", "A policy changed while the account's rows were being listed.");
    const effectiveAt = Math.min(at, order.effectiveAt ?? at);
    const policyIds = policies.map((policy) => policy.id);
    if (!(await markInEffect(tx, id, policyIds, effectiveAt))) return;
    const event = order.isReapplied ? "reapplied" : "effective";
    const detail = { erasure: name, event, reference, requestedBy, accounts: accounts.length };
    await appendEntry(tx, { at, namespace, kind: "erasure", detail });
    await reconsider(engine, tx, namespace, { kind: "erasure", effectiveAt });
  });
}

export function endErasure(
  store: Store,
  { id, namespace, name, reference }: StoredErasure,
  ending: { event: "completed" | "withdrawn"; reason?: string; notReached?: readonly string[] },
): Promise<void> {
  const { event, reason, notReached = [] } = ending;
  return store.changingRules(namespace, async (tx, at) => {
    if (await markEnded(tx, id, event, notReached, at))
      await appendEntry(tx, { at, namespace, kind: "erasure", detail: { erasure: name, event, reference, reason } });
    if (event === "withdrawn") await forgetErased(tx, [id]);
  });
}
