import { approvalDigest } from "../../engine/crypto/hashes.ts";
import { policiesWithAccounts } from "../../engine/erasures/report.ts";
import { assessErasure, type ErasureAssessment } from "../../engine/erasures/write.ts";
import { type Engine, storesConcerned } from "../../engine/expiry/engine.ts";
import type { Objection } from "../../engine/expiry/reporting.ts";
import { coveredBy, Matches } from "../../engine/holds/survey.ts";
import { admitMinimum, storesToKeep } from "../../engine/minimums/write.ts";
import { admit, assess, type PolicyName, proposalIn } from "../../engine/policies/admission.ts";
import { DAY, HOUR } from "../../engine/rules/duration.ts";
import type { Impact } from "../../engine/rules/guard.ts";
import { scopeOf } from "../../engine/rules/hold.ts";
import { minimumInWords, sourceKeptBy } from "../../engine/rules/minimum.ts";
import { agesInWords } from "../../engine/rules/policy.ts";
import { isOptedIn, type TableReach, tableReach } from "../../engine/rules/reach.ts";
import { isApproved } from "../../engine/rules/resource.ts";
import { verdict } from "../../engine/rules/verdict.ts";
import type { Manifest } from "./manifest.ts";
import { type PlannedSnapshot, plannedRules, type ReadPlanned } from "./planner.ts";

export interface PolicyPlan extends Partial<Impact> {
  kind: "RetentionPolicy";
  ages: string;
  digest: string;
  outcome: "inForce" | "dryRun" | "awaitingApproval" | "refused";
  /** The guard's limit that it breaks, approved or not. */
  guard?: string;
  objection?: Objection;
  warnings?: string[];
}

export interface HoldPlan extends TableReach {
  kind: "LegalHold";
  outcome: "hold" | "release";
  covered: number;
  /** Of those, the records that are past their deadline, or will be within an hour or a day, and have no other hold. */
  atOnce: number;
  withinHour: number;
  withinDay: number;
  /** Of those covered, the records that another hold covers too. */
  held: number;
  unmatched: string[];
}

export interface MinimumPlan {
  kind: "RetentionMinimum";
  outcome: "keep" | "release" | "refused";
  keeps: string;
  /** Records that are younger than its age. */
  kept: number;
  objection?: Objection | undefined;
}

export interface ErasurePlan extends Omit<ErasureAssessment, "broken"> {
  kind: "ErasureRequest";
  outcome: "erase" | "dryRun" | "awaitingApproval" | "withdraw" | "refused";
  digest: string;
  guard?: string | undefined;
  notReached: string[];
}

export type Plan = PolicyPlan | HoldPlan | MinimumPlan | ErasurePlan;

/** What applying these manifests together would do, by the same counts that the guard and `dryRun` use. It changes nothing. */
export async function plan(engine: Engine, manifests: readonly Manifest[]): Promise<(Plan & PolicyName)[]> {
  const read = plannedRules(engine, manifests);
  return Array.fromAsync(manifests, async (manifest) => ({
    namespace: manifest.namespace,
    name: manifest.name,
    ...(await planOne(engine, manifest, read)),
  }));
}

async function planOne(engine: Engine, manifest: Manifest, read: ReadPlanned): Promise<Plan> {
  const { namespace } = manifest;
  if (manifest.kind === "RetentionMinimum") return planMinimum(engine, manifest);
  if (manifest.kind === "RetentionPolicy")
    return planPolicy(engine, manifest, await read(namespace, storesConcerned(engine, namespace, manifest.spec)));
  const snapshots = await read(namespace, engine.stores.values());
  return manifest.kind === "LegalHold"
    ? planHold(engine, manifest, snapshots)
    : planErasure(engine, manifest, snapshots);
}

async function planMinimum(
  engine: Engine,
  { kind, namespace, name, spec }: Manifest & { kind: "RetentionMinimum" },
): Promise<MinimumPlan> {
  const [minimum, about] = [
    { ...spec, name },
    { kind, keeps: minimumInWords(spec), kept: 0 },
  ];
  const stores = storesToKeep(engine, namespace, spec, [...engine.stores.values()]);
  const message = `The installation has no store named ${spec.table?.store} with tables for namespace ${namespace}.`;
  if (stores.length === 0) return { ...about, outcome: "refused", objection: { reason: "NoStore", message } };
  for (const store of stores) {
    const objection = await store.database.transaction(async (tx) => admitMinimum(engine, tx, namespace, minimum));
    if (objection) return { ...about, outcome: spec.release ? "release" : "refused", objection };
    about.kept +=
      (await engine.sources[sourceKeptBy(spec)]?.countRetained(await store.snapshotIfAny(namespace), minimum)) ?? 0;
  }
  return { ...about, outcome: spec.release ? "release" : "keep" };
}

async function planErasure(
  engine: Engine,
  manifest: Manifest & { kind: "ErasureRequest" },
  snapshots: PlannedSnapshot[],
): Promise<ErasurePlan> {
  const { kind, namespace, name, spec, written, annotations } = manifest;
  const { broken: guard, ...counts } = await assessErasure(engine, snapshots, spec.subjects.accounts);
  const digest = approvalDigest(namespace, name, written);
  const notReached = [
    ...new Set(snapshots.flatMap(policiesWithAccounts).flatMap((policy) => (isOptedIn(policy) ? [] : policy.name))),
  ];
  const waits = guard && !isApproved(annotations, digest) ? "awaitingApproval" : "erase";
  const outcome = spec.withdraw
    ? "withdraw"
    : counts.byPolicy.length === 0
      ? "refused"
      : spec.dryRun
        ? "dryRun"
        : waits;
  return { kind, outcome, digest, guard, notReached, ...counts };
}

async function planPolicy(
  engine: Engine,
  manifest: Manifest & { kind: "RetentionPolicy" },
  snapshots: PlannedSnapshot[],
): Promise<PolicyPlan> {
  const { kind, namespace, name, spec, written, annotations } = manifest;
  const about = { kind, ages: agesInWords(spec), digest: approvalDigest(namespace, name, written) };
  // It is compared with the policies in force, as the guard would compare it.
  const proposals = snapshots.map((each) =>
    proposalIn({ ...each, rules: { ...each.rules, policies: each.inForce.policies } }, manifest, spec),
  );
  const { objection, warnings } = await admit(engine, manifest, spec, proposals);
  if (objection) return { ...about, outcome: "refused", objection };
  const { impact, broken } = await assess(engine, spec, proposals);
  const approved = isApproved(annotations, about.digest);
  return {
    ...about,
    ...impact,
    warnings,
    guard: broken,
    outcome: spec.dryRun ? "dryRun" : broken && !approved ? "awaitingApproval" : "inForce",
  };
}

async function planHold(
  engine: Engine,
  { kind, name, spec }: Manifest & { kind: "LegalHold" },
  snapshots: PlannedSnapshot[],
): Promise<HoldPlan> {
  const counts = { covered: 0, atOnce: 0, withinHour: 0, withinDay: 0, held: 0 };
  const scope = scopeOf(spec);
  const matches = new Matches([{ scope }]);
  for (const snapshot of snapshots) {
    const { rules, now } = snapshot;
    const inForce = snapshot.inForce.holds.holds.filter((hold) => hold.name === name);
    const holds = spec.release ? inForce : [...inForce, { name, scope, releasedAt: null }];
    if (holds.length === 0) continue;
    for await (const { policy, records } of coveredBy(engine, snapshot, holds)) {
      for (const { record } of records) {
        const heldByOther = rules.holds.covering(record).some((hold) => hold.name !== name);
        const dueAt = heldByOther ? Infinity : verdict(record, policy, rules).dueAt;
        matches.note(record);
        counts.covered++;
        counts.held += Number(heldByOther);
        counts.atOnce += Number(dueAt <= now);
        counts.withinHour += Number(dueAt <= now + HOUR);
        counts.withinDay += Number(dueAt <= now + DAY);
      }
    }
  }
  return {
    kind,
    outcome: spec.release ? "release" : "hold",
    ...counts,
    ...tableReach(spec.release ? [] : snapshots, scope),
    unmatched: spec.release ? [] : matches.unmatchedIn(scope),
  };
}
