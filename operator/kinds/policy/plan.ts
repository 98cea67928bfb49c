import { approvalDigest } from "../../../engine/crypto/hashes.ts";
import type { Snapshot } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import { storesConcerned } from "../../../engine/expiry/sources.ts";
import { admit, assess, proposalIn } from "../../../engine/policies/admission.ts";
import { count } from "../../../engine/rules/count.ts";
import { agesInWords, type PolicySpec } from "../../../engine/rules/policy.ts";
import { isApproved } from "../../../engine/rules/resource.ts";
import type { Rules } from "../../../engine/rules/rules.ts";
import type { Manifest } from "../../runtime/api.ts";
import { awaitingApproval, howSoon, listed, type Plan, type ReadPlanned } from "../../runtime/plan.ts";

/** No change, if it would be refused or is a dry run. */
export async function rulesWithPolicy(
  engine: Engine,
  manifest: Manifest<PolicySpec>,
  snapshot: Snapshot,
): Promise<Partial<Rules>> {
  const { namespace, spec } = manifest;
  const { store, rules } = snapshot;
  if (spec.dryRun || !storesConcerned(engine, namespace, spec).includes(store)) return {};
  const proposal = proposalIn(snapshot, manifest, spec);
  // Only a table has records before its policy exists.
  if (!spec.table && proposal.current.versions.length === 0) return {};
  if ((await admit(engine, manifest, spec, [proposal])).objection) return {};
  // No stored policy has an id below zero.
  const id = proposal.proposed.id || -1 - rules.policies.size;
  return { policies: new Map(rules.policies).set(id, { ...proposal.proposed, id }) };
}

export async function planPolicy(engine: Engine, manifest: Manifest<PolicySpec>, read: ReadPlanned): Promise<Plan> {
  const { namespace, name, spec, written, annotations } = manifest;
  const [ages, digest] = [agesInWords(spec), approvalDigest(namespace, name, written)];
  // It is compared with the policies in force, as the guard would compare it.
  const proposals = (await read(namespace, storesConcerned(engine, namespace, spec))).map((each) =>
    proposalIn({ ...each, rules: { ...each.rules, policies: each.inForce.policies } }, manifest, spec),
  );
  const { objection, warnings } = await admit(engine, manifest, spec, proposals);
  if (objection)
    return {
      result: { ages, digest, outcome: "refused", objection },
      lines: [`Ages: ${ages}.`, `It would be refused (${objection.reason}): ${objection.message}`],
    };
  const { impact, broken: guard } = await assess(engine, spec, proposals);
  const { held, retained = 0, byTable = {} } = impact;
  const tables = Object.entries(byTable).map(([table, rows]) => `${count(rows)} in ${table}`);
  const planned = (outcome: string, ending: string): Plan => ({
    result: { ages, digest, ...impact, warnings, guard, outcome },
    lines: [
      `Ages: ${ages}.`,
      `Records that it makes due, and the version in force does not: ${howSoon(impact)}.`,
      ...listed("Within an hour, by table", tables),
      `Holds would save ${count(held)} of those due within an hour.`,
      ...(retained > 0 ? [`Minimums would keep ${count(retained)} more.`] : []),
      ...(guard ? [`That is ${guard}.`] : []),
      ...(warnings ?? []).map((warning) => `Warning: ${warning}`),
      ending,
      `Digest: ${digest}`,
    ],
  });
  if (spec.dryRun) return planned("dryRun", "It is a dry run, and would not be put in force.");
  if (guard && !isApproved(annotations, digest)) return planned("awaitingApproval", awaitingApproval(digest));
  return planned("inForce", guard ? "It is approved, and would be put in force." : "It would be put in force.");
}
