import type { Store } from "../../../engine/db/store.ts";
import { unreleased, wasReleased } from "../../../engine/holds/ruleTable.ts";
import type { StoredMinimum } from "../../../engine/minimums/minimums.sql.ts";
import {
  type Placed,
  placeMinimum,
  releaseMinimum,
  stopsNamespace,
  storesToKeep,
} from "../../../engine/minimums/write.ts";
import { formatInstant } from "../../../engine/rules/instant.ts";
import {
  extendMinimum,
  isMoved,
  type MinimumSpec,
  minimumInWords,
  minimumSpec,
  sourceKeptBy,
  type WrittenMinimum,
} from "../../../engine/rules/minimum.ts";
import { met } from "../../runtime/conditions.ts";
import type { Context } from "../../runtime/context.ts";
import type { ReconcileRequest } from "../../runtime/kind.ts";
import {
  backupFailed,
  backupUnreadable,
  GONE,
  inactive,
  type Placement,
  PURGES_IN_FLIGHT,
  stopped,
} from "../../runtime/placing/result.ts";
import { describeFailures } from "../../stores/health.ts";
import { backupKey, parseBackup } from "../../stores/ruleBackups.ts";
import { type MinimumStatus, minimumApi } from "./api.ts";
import { minimumBackup } from "./keeping.ts";

/** Puts a minimum in force in the stores that it concerns. It is backed up only once it is Active: until then it can be rewritten. */
export async function enforceMinimum(
  { engine, cluster, health }: Context,
  { namespace, name, resource, spec: asked, seen }: ReconcileRequest<MinimumSpec, MinimumStatus, StoredMinimum[]>,
): Promise<Placement<MinimumStatus>> {
  const key = backupKey(minimumApi, { namespace, name });
  let trouble: Placement | undefined;
  const noteFailure = (error: unknown): undefined => {
    trouble = backupFailed(error);
  };
  const text = await cluster.ruleBackups.update(key, (current) => current).catch(noteFailure);
  const backup = parseBackup(minimumBackup, text);
  if (text !== undefined && !backup) return backupUnreadable("UnreadableCopy");
  const known = [...seen.results.values()].flat();
  const versions = [
    wasReleased(known, backup?.uid) ? undefined : backup,
    minimumBackup.safeParse(unreleased(known.filter(({ effectiveAt }) => effectiveAt !== null))).data,
    asked && resource && { uid: resource.metadata.uid, spec: resource.spec as WrittenMinimum },
  ].filter((each) => each !== undefined);
  if (versions.length === 0) return trouble ?? GONE;
  const order = versions.reduce((earlier, later) => ({
    uid: later.uid,
    spec: extendMinimum(earlier.spec, later.spec),
  }));
  const spec = minimumSpec.parse(order.spec);

  const concerned = storesToKeep(engine, namespace, spec, [...seen.results.keys()]);
  const others = [...seen.results.keys()].filter((store) => !concerned.includes(store));
  // One that has never been Active may have been rewritten to name another store.
  const leave = (store: Store): Promise<unknown> => {
    const neverActive = (seen.results.get(store) ?? []).filter(({ effectiveAt }) => effectiveAt === null);
    return releaseMinimum(engine, store, neverActive, "", { reason: "It was rewritten." });
  };
  await health.inEach(others, leave, seen.failures);
  const place = (store: Store): Promise<Placed> => placeMinimum(engine, store, { namespace, name, ...order });
  const { results, failures } = await health.inEach(concerned, place, seen.failures);
  if (trouble) return trouble;

  const missed = [...failures].filter(([store]) => !spec.table || store === spec.table.store);
  if (missed.length > 0)
    return inactive("StoreUnavailable", `Not known to be enforced everywhere. ${describeFailures(missed)}`);
  const named = spec.table ? ` named ${spec.table.store}` : "";
  if (results.size === 0)
    return stopped("NoStore", `No store${named} has ${sourceKeptBy(spec)} for namespace ${namespace}.`);
  const placed = [...results.values()];
  const objection = placed.find((each) => each.objection)?.objection;
  if (objection && stopsNamespace(objection)) return stopped(objection.reason, objection.message);
  const meanwhile = placed[0]?.stored ? " Until then, policies whose rows it may cover delete nothing." : "";
  if (objection) return inactive(objection.reason, objection.message + meanwhile);
  if (placed.some((each) => !each.stored?.isEffective)) return PURGES_IN_FLIGHT;

  await cluster.ruleBackups.update(key, () => JSON.stringify(order)).catch(noteFailure);
  if (trouble) return trouble;
  const effectiveAt = formatInstant(Math.max(...placed.map((each) => each.stored?.effectiveAt ?? 0)));
  return { ...activeAs(spec, asked, effectiveAt), status: { keeps: minimumInWords(spec), effectiveAt } };
}

function activeAs(inForce: MinimumSpec, written: MinimumSpec | undefined, effectiveAt: string): Placement {
  const keeps = minimumInWords(inForce);
  if (written && isMoved(inForce, written))
    return stopped(
      "Moved",
      `A minimum is never moved, so this one still keeps ${keeps}. Create another, and release this one.`,
    );
  const longer =
    written && written.minAge < inForce.minAge ? " A minimum is never shortened, so its earlier age stays." : "";
  return { active: met("Active", "Active", `It keeps ${keeps}, since ${effectiveAt}.${longer}`) };
}
