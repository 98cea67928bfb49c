import type { Store } from "../../../engine/db/store.ts";
import { formatInstantOrNull } from "../../../engine/rules/instant.ts";
import { Refusal } from "../../../engine/rules/refusal.ts";
import type { Resource, StatusByKind } from "../../../engine/rules/resource.ts";
import { causeOf } from "../../../engine/runtime/log.ts";
import type { Context } from "../context.ts";
import { type Attempts, describeFailures } from "../../stores/health.ts";
import { type KeepingKind, ruleKey } from "./writtenRule.ts";
import type { KeepingRule, Release } from "./steps.ts";
import { inactive, type Result } from "./result.ts";

/** Ends a hold or a minimum in every store, and then removes its backup. */
export async function release<K extends KeepingKind, Spec, Stored>(
  context: Context,
  rule: KeepingRule<K, Spec, Stored>,
  resource: Resource<K>,
  request: Release,
  seen: Attempts<Stored[]>,
): Promise<Result<K>> {
  const { engine, cluster, health, unplaced } = context;
  const { namespace, name, uid } = resource.metadata;
  const releaseIn = async (store: Store): Promise<number | null> => {
    // The rule that takes this one's place may have come with the release.
    await unplaced.guard(context, store, namespace);
    if (unplaced.namespacesIn(store, "exposed").includes(namespace))
      throw new Refusal("unavailable", "It has not taken the namespace's other rules yet.");
    return rule.releaseIn(engine, store, seen.results.get(store) ?? [], uid, request);
  };
  const { results, failures } = await health.inEach(seen.results.keys(), releaseIn, seen.failures);
  const status = { effectiveAt: rule.board.statusOf(resource).effectiveAt } as StatusByKind[K];
  if (failures.size > 0)
    return { ...inactive("Releasing", `Still in force in some stores. ${describeFailures(failures)}`), status };
  try {
    await cluster.ruleBackups.update(ruleKey({ kind: rule.kind, namespace, name }), () => undefined);
  } catch (error) {
    const message = `It has ended in every store, but a restore would bring it back until its backup can be removed: ${causeOf(error)}`;
    return { ...inactive("Releasing", message), status, isFailed: true };
  }
  const releasedAt =
    formatInstantOrNull(Math.max(...[...results.values()].map((time) => time ?? -Infinity))) ?? undefined;
  return {
    ...inactive("Released", `Released: ${request.reason}`),
    status: { ...status, releasedAt, ...rule.released },
  };
}
