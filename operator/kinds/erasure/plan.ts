import { approvalDigest } from "../../../engine/crypto/hashes.ts";
import { policiesWithAccounts } from "../../../engine/erasures/report.ts";
import { assessErasure } from "../../../engine/erasures/write.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import { count } from "../../../engine/rules/count.ts";
import type { ErasureSpec } from "../../../engine/rules/erasure.ts";
import { isOptedIn } from "../../../engine/rules/reach.ts";
import { isApproved } from "../../../engine/rules/resource.ts";
import type { Manifest } from "../../runtime/api.ts";
import { awaitingApproval, listed, type Plan, type ReadPlanned } from "../../runtime/plan.ts";

export async function planErasure(engine: Engine, manifest: Manifest<ErasureSpec>, read: ReadPlanned): Promise<Plan> {
  const { namespace, name, spec, written, annotations } = manifest;
  const snapshots = await read(namespace, engine.stores.values());
  const { broken: guard, records, byPolicy } = await assessErasure(engine, snapshots, spec.subjects.accounts);
  const digest = approvalDigest(namespace, name, written);
  const notReached = [
    ...new Set(snapshots.flatMap(policiesWithAccounts).flatMap((policy) => (isOptedIn(policy) ? [] : policy.name))),
  ];
  const counted = byPolicy.map((each) => `${count(each.records)} under ${each.policy}`);
  const planned = (outcome: string, ending: string): Plan => ({
    result: { outcome, digest, guard, notReached, byPolicy, records },
    lines: [
      `It would reach ${count(records)} records.`,
      ...listed("By policy", counted),
      ...listed("These policies have accounts, and have not opted in", notReached),
      ...(guard ? [`${guard}.`] : []),
      ending,
    ],
  });
  if (spec.withdraw) return planned("withdraw", "It would be withdrawn.");
  if (byPolicy.length === 0) return planned("refused", "It would wait: no policy in force has erasure: true.");
  if (spec.dryRun) return planned("dryRun", "It is a dry run, and would erase nothing.");
  if (guard && !isApproved(annotations, digest)) return planned("awaitingApproval", awaitingApproval(digest));
  return planned("erase", "It would take effect. What a legal obligation keeps would go when that ends.");
}
