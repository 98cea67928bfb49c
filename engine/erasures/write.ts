import { appendEntry } from "../audit/entries.sql.ts";
import { keyedHash } from "../crypto/hashes.ts";
import { PATIENT_LIMITS, type Sql } from "../db/database.ts";
import type { Snapshot, Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import type { Identities } from "../expiry/reporting.ts";
import { identifyAll, placesOf, reconsider } from "../expiry/sources.ts";
import { count } from "../rules/count.ts";
import { brokenLimit } from "../rules/guard.ts";
import { isFromMap, MAP_PREFIX } from "../rules/mapPolicies.ts";
import { areUniversal, personIn } from "../rules/people.ts";
import { isOptedIn } from "../rules/reach.ts";
import { Refusal } from "../rules/refusal.ts";
import { currentVersion, type Policy } from "../rules/rules.ts";
import type { Archived } from "../rules/tablePolicy.ts";
import {
  addPolicies,
  beginErasure,
  forgetErased,
  markEnded,
  markInEffect,
  type NewErasure,
  type StoredErasure,
} from "./erasures.sql.ts";
import { type Erasing, openAccounts, sealAccounts } from "./ledger.ts";

export interface ErasureOrder extends Erasing, Pick<NewErasure, "completedAt" | "isReapplied"> {
  namespace: string;
  name: string;
  reference: string;
  requestedBy?: string | undefined;
  /** As store/policy. */
  reached: string[];
  /** Set if it has taken effect before: in another store, or in this one before a restore. */
  effectiveAt?: number | undefined;
  /** Parts of the templates in `reached` that it is to leave out. */
  sparing?: readonly number[];
}

export function accountHashes(engine: Engine, namespace: string, accounts: readonly string[]): string[] {
  const hash = (account: string): string =>
    keyedHash(engine.keyring(), "erased account", namespace, account).toString("hex", 0, 16);
  return [...new Set(accounts)].map(hash).sort();
}

function optedIn({ rules }: Snapshot): Policy[] {
  return [...rules.policies.values()].filter(isOptedIn);
}

/** All that a new request reaches, as store/policy. A deleted policy's table is no longer Lapse's, but its copies and files are. */
export async function placesReached(engine: Engine, snapshot: Snapshot): Promise<string[]> {
  const { store, rules } = snapshot;
  const keeping = await Array.fromAsync(placesOf(engine), ({ place }) => place.policiesKept?.(store.database) ?? []);
  const outlived = [...new Set(keeping.flat())]
    .flatMap((id) => rules.policies.get(id) ?? [])
    .filter((policy) => policy.deleted && currentVersion(policy)?.spec.erasure);
  return [...new Set([...optedIn(snapshot), ...outlived].map((policy) => placeOf(store, policy)))];
}

function placeOf(store: Store, policy: Policy): string {
  return `${store.name}/${policy.name}`;
}

export interface ErasureAssessment {
  byPolicy: { store: string; policy: string; records: number }[];
  records: number;
  /** Their rows in archive targets, whatever a map says of those. */
  rowsInFiles: number;
  /** Why it needs approval: it breaks a limit of a policy's guard, or a subject stands for several people. */
  broken: string | undefined;
}

/** The people whom an erasure names, with all their identifiers. */
export async function resolveErasure(
  engine: Engine,
  snapshots: readonly Snapshot[],
  accounts: readonly string[],
): Promise<Required<Erasing> & Pick<Identities, "doubt">> {
  const { pins, doubt } = await identifyAll(engine, snapshots, accounts, "erasure");
  return { accounts, pins: [...new Set([...pins.values()].flat()).difference(new Set(accounts))], doubt };
}

/** All the accounts by which an erasure finds its records in one store. */
async function accountsIn(
  engine: Engine,
  tx: Sql,
  snapshot: Snapshot,
  { accounts, pins = [] }: Erasing,
): Promise<string[]> {
  const all = [...accounts, ...pins];
  const more = await Array.fromAsync(
    Object.values(engine.sources),
    ({ guest }) => guest?.pinRows(tx, snapshot, all) ?? [],
  );
  return [...all, ...more.flat()];
}

/** The archives of a policy with `schemas` are counted with its parts. */
export function archivedInSchema(policy: Policy): Archived | undefined {
  const { archived } = currentVersion(policy)?.spec.table ?? {};
  return archived?.schema === undefined ? undefined : archived;
}

/** What erasing these people would reach, whatever keeps it. `plan`, `dryRun` and the guard all count this. */
export async function assessErasure(
  engine: Engine,
  snapshots: readonly Snapshot[],
  erasing: Erasing & Pick<Identities, "doubt">,
): Promise<ErasureAssessment> {
  const assessment: ErasureAssessment = { byPolicy: [], records: 0, rowsInFiles: 0, broken: undefined };
  const parts: { snapshot: Snapshot; policy: Policy; accounts: string[] }[] = [];
  for (const snapshot of snapshots) {
    const accounts = await snapshot.store.database.transaction(
      (tx) => accountsIn(engine, tx, snapshot, erasing),
      PATIENT_LIMITS,
    );
    const inFiles = await countInFiles(engine, snapshot, accounts);
    assessment.rowsInFiles += inFiles.rows;
    assessment.broken ??= inFiles.broken;
    parts.push(...optedIn(snapshot).map((policy) => ({ snapshot, policy, accounts })));
  }
  // The maps of two stores may each have a table of one name.
  const countedTogether = ({ snapshot, policy }: (typeof parts)[number]): string =>
    isFromMap(policy) ? placeOf(snapshot.store, policy) : (archivedInSchema(policy)?.policy ?? policy.name);
  for (const stores of Map.groupBy(parts, countedTogether).values()) {
    const sum = { withinHour: 0, total: 0 };
    const schemas = new Set<string>();
    for (const { snapshot, policy, accounts } of stores) {
      const { withinHour, total } = await engine.sources[policy.source].erasureImpact(snapshot, policy, accounts);
      const own = { store: snapshot.store.name, policy: policy.name, records: 0 };
      const known =
        policy.schema && assessment.byPolicy.find((each) => each.store === own.store && each.policy === own.policy);
      if (!known) assessment.byPolicy.push(own);
      (known || own).records += withinHour;
      const schema = policy.schema ?? archivedInSchema(policy)?.schema;
      if (schema && withinHour > 0) schemas.add(schema);
      sum.withinHour += withinHour;
      sum.total += total;
    }
    const guards = stores.flatMap(({ policy }) => currentVersion(policy)?.spec.guard ?? []);
    const broken = brokenLimit(sum, guards);
    assessment.records += sum.withinHour;
    assessment.broken ??= broken && `${sum.withinHour} records of policy ${stores[0]?.policy.name} are ${broken}`;
    const tenants = schemas.size + (await schemasLeftOut(engine, stores));
    if (tenants > 1 && !areUniversal(erasing.accounts))
      assessment.broken ??= `the account has or may have rows in ${tenants} schemas, where it may stand for different people`;
  }
  assessment.broken ??= erasing.doubt;
  return assessment;
}

/** Fails if a file cannot be read, since the guard must not pass what it has not counted. */
async function countInFiles(
  engine: Engine,
  snapshot: Snapshot,
  accounts: readonly string[],
): Promise<{ rows: number; broken: string | undefined }> {
  let rows = 0;
  for (const { place } of placesOf(engine))
    for await (const page of place.rowsOf?.(engine, snapshot, accounts) ?? []) rows += page.rows.length;
  const specs = [...snapshot.rules.policies.values()].flatMap((policy) => currentVersion(policy)?.spec ?? []);
  const guards = specs.flatMap(({ table, guard }) => (table?.archive?.target ? guard : []));
  const limit = brokenLimit({ withinHour: rows, total: Infinity }, guards);
  return { rows, broken: limit && `${rows} rows in archive files are ${limit}` };
}

export function reachInWords({ records = 0, rowsInFiles = 0 }: Partial<ErasureAssessment>): string {
  const files = rowsInFiles === 0 ? "" : `, and up to ${count(rowsInFiles)} rows in archive files`;
  return `It would reach ${count(records)} records${files}`;
}

/** How many of a template's tables these parts of it do not cover. An erasure goes on to those once they are covered. */
async function schemasLeftOut(
  { sources }: Engine,
  parts: readonly { snapshot: Snapshot; policy: Policy }[],
): Promise<number> {
  const first = parts.find(({ policy }) => policy.templateId);
  const template = first?.snapshot.rules.templates.get(first.policy.templateId ?? 0);
  const spec = template && currentVersion(template)?.spec.table;
  const matching = first && spec && (await sources.table.guest?.schemasOf(first.snapshot.store.database, spec));
  const covered = new Set(parts.map(({ policy }) => policy.schema));
  return [...(matching ?? [])].filter(([schema, table]) => table !== "null" && !covered.has(schema)).length;
}

function versions(policies: readonly Policy[]): string {
  const named = policies.map((policy) => `${policy.id} ${currentVersion(policy)?.version}`);
  return named.sort().join();
}

/** Puts an erasure into effect in one store. Listing a table's rows can take long, so that comes before the fence. */
export async function placeErasure(engine: Engine, store: Store, order: ErasureOrder): Promise<void> {
  const { namespace, name, reference, requestedBy, accounts } = order;
  const snapshot = await store.snapshot(namespace);
  const reachesMap = order.reached.some((place) => place.startsWith(`${store.name}/${MAP_PREFIX}`));
  const reachedIn = (rules: Snapshot): Policy[] =>
    optedIn(rules)
      .filter((policy) => (isFromMap(policy) ? reachesMap : order.reached.includes(placeOf(store, policy))))
      .filter(({ id }) => !order.sparing?.includes(id));
  const policies = reachedIn(snapshot);
  // After a restore, the people's rows may have earlier identifiers. They are looked up only by what was pinned, since
  // the address that the request names may then have been someone else's.
  const people =
    order.effectiveAt === undefined ? [] : (order.pins ?? []).filter((pin) => personIn(pin)?.isFound === false);
  const { pins: earlier, doubt } = await resolveErasure(engine, [snapshot], people);
  const pins = [...new Set([...(order.pins ?? []), ...(doubt ? [] : (earlier ?? []))])];
  const list = async (tx: Sql): Promise<number | undefined> => {
    const all = await accountsIn(engine, tx, snapshot, { accounts, pins });
    const sealed = sealAccounts(engine, order, { accounts, pins: all.slice(accounts.length) });
    const id = await beginErasure(tx, {
      ...order,
      accounts: all,
      sealed,
      accountHashes: accountHashes(engine, namespace, accounts),
    });
    if (id === undefined) return undefined;
    for (const policy of policies)
      await engine.sources[policy.source].guest?.listForErasure(tx, snapshot, policy, { id, accounts: all });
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

/** Has an open erasure reach tables that it was waiting for, and that the map now has. False if that is more than their guard allows. */
export async function extendErasure(
  engine: Engine,
  snapshot: Snapshot,
  stored: StoredErasure,
  policyIds: readonly number[],
): Promise<boolean> {
  const { store, rules } = snapshot;
  const { id, namespace, name, reference, effectiveAt } = stored;
  const erasing = openAccounts(engine, stored, stored.sealed);
  const policies = policyIds.flatMap((policyId) => rules.policies.get(policyId) ?? []);
  if (!erasing) return false;
  const accounts = await store.database.transaction((tx) => accountsIn(engine, tx, snapshot, erasing), PATIENT_LIMITS);
  for (const policy of policies) {
    const { guard } = currentVersion(policy)?.spec ?? {};
    if (!guard || brokenLimit(await engine.sources[policy.source].erasureImpact(snapshot, policy, accounts), [guard]))
      return false;
  }
  const sealed = sealAccounts(engine, stored, { ...erasing, pins: accounts.slice(erasing.accounts.length) });
  await store.database.transaction(async (tx) => {
    for (const policy of policies)
      await engine.sources[policy.source].guest?.listForErasure(tx, snapshot, policy, { id, accounts });
  }, PATIENT_LIMITS);
  await store.changingRules(namespace, async (tx, at) => {
    await addPolicies(tx, id, policyIds, accounts, sealed);
    await appendEntry(tx, { at, namespace, kind: "erasure", detail: { erasure: name, event: "extended", reference } });
    await reconsider(engine, tx, namespace, { kind: "erasure", effectiveAt });
  });
  return true;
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
