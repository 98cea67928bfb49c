import { approvalDigest } from "../../../engine/crypto/hashes.ts";
import type { Store } from "../../../engine/db/store.ts";
import type { MapAdmission, Objection, Uncovered } from "../../../engine/expiry/reporting.ts";
import type { StoredMap } from "../../../engine/maps/maps.sql.ts";
import { admitMap, type MapVersion, storeOfMap, writeMap } from "../../../engine/maps/write.ts";
import { policyHeads } from "../../../engine/policies/versions.sql.ts";
import { renewClaims } from "../../../engine/policies/write.ts";
import { type DataMapSpec, mapInWords } from "../../../engine/rules/dataMap.ts";
import { isFromMap } from "../../../engine/rules/mapPolicies.ts";
import { appliedWithClear, droppedNulls } from "../../../engine/rules/policy.ts";
import { keyOf, type Resource } from "../../../engine/rules/resource.ts";
import { recheckAfter } from "../../../engine/runtime/periods.ts";
import { type Finding, met, unmet } from "../../runtime/conditions.ts";
import type { Context } from "../../runtime/context.ts";
import type { ReconcileRequest, Result } from "../../runtime/kind.ts";
import { describeFailures } from "../../stores/health.ts";
import { holdApi } from "../hold/api.ts";
import type { MapStatus } from "./api.ts";

const MOST_SHOWN = 50;

type Request = ReconcileRequest<DataMapSpec, MapStatus, StoredMap | undefined>;

/** Brings the stores in line with one DataMap, or with its absence. */
export async function reconcileMap(context: Context, request: Request): Promise<Result<MapStatus>> {
  const { engine, health, periods } = context;
  const { namespace, name, beganAt, resource, spec, problem, seen } = request;
  const home = spec && storeOfMap(engine, namespace, spec);
  const removeElsewhere = (): Promise<unknown> => {
    const stale = [...seen.results].filter(([store, map]) => store !== home && map?.name === name && !map.deleted);
    return health.inEach(
      stale.map(([store]) => store),
      (store) => writeMap(engine, store, request, seen.results.get(store)),
      seen.failures,
    );
  };
  if (!resource) return removeElsewhere().then(() => ({ findings: [], again: Infinity }));

  const notReady = ({ reason, message }: Objection): Result<MapStatus> => ({
    findings: [
      unmet("Ready", reason, message),
      { type: "Complete", isMet: null, reason: "NotInForce", message: "This spec is not in force." },
    ],
    status: { unmapped: undefined, warnings: undefined },
    again: periods.recheck,
  });
  const invalid = problem ?? (spec && nullsDropped(spec, resource));
  if (invalid || !spec) return notReady({ reason: "Invalid", message: invalid ?? "" });
  if (!home) return notReady(noStore(namespace, spec));

  const version = {
    namespace,
    name,
    spec,
    written: resource.spec,
    digest: approvalDigest(namespace, name, resource.spec),
  };
  const stores = seen.results.has(home) ? [home] : [];
  const { results } = await health.inEach(
    stores,
    (store) => putInForce(context, store, version, seen.results.get(store)),
    seen.failures,
  );
  const admission = results.get(home);
  if (!admission) return notReady({ reason: "StoreUnavailable", message: describeFailures(seen.failures) });
  if (admission.objection)
    return { ...notReady(admission.objection), ...(admission.isNeeded && { failedStores: new Set([home.name]) }) };
  await removeElsewhere();

  const { uncovered = [], warnings = [] } = admission;
  const unmapped = uncovered.slice(0, MOST_SHOWN);
  const maps = mapInWords(spec);
  return {
    findings: [met("Ready", "InForce", `It is in force: ${maps}.`), completeness(unmapped)],
    status: {
      maps,
      unmapped: unmapped.length > 0 ? unmapped.map(({ table }) => table) : undefined,
      warnings: warnings.length > 0 ? warnings : undefined,
    },
    // Its tables can change with no edit to it.
    again: recheckAfter(periods, performance.now() - beganAt),
  };
}

export function noStore(namespace: string, { store }: DataMapSpec): Objection {
  return {
    reason: "NoStore",
    message: `The installation has no store named ${store} with tables for namespace ${namespace}.`,
  };
}

function nullsDropped({ tables }: DataMapSpec, { metadata }: Resource): string | undefined {
  const applied = appliedWithClear(metadata.annotations) as Partial<DataMapSpec> | undefined;
  return Object.entries(tables)
    .map(([name, { erase }]) => droppedNulls(applied?.tables?.[name]?.erase?.clear, erase?.clear))
    .find(Boolean);
}

/** `isNeeded` is set if the store has a hold and no map, as after a restore. Its namespace must then not be confirmed. */
async function putInForce(
  context: Context,
  store: Store,
  version: MapVersion,
  seen: StoredMap | undefined,
): Promise<MapAdmission & { isNeeded?: boolean }> {
  const { engine, missingCrdFields } = context;
  const { namespace } = version;
  const snapshot = await store.snapshot(namespace);
  const admission = await admitMap(engine, snapshot, version);
  if (seen?.digest === version.digest && !seen.deleted) {
    const heads = (await policyHeads(store.database)).filter(
      (head) => head.namespace === namespace && isFromMap(head) && !head.deleted,
    );
    await renewClaims(engine, store, heads);
    return admission;
  }
  const outdated = {
    reason: "CRDsOutdated",
    message: `The installed CRDs drop ${missingCrdFields.join(", ")}. Upgrade them, and apply this map again.`,
  };
  context.leading.throwIfAborted();
  const objection =
    admission.objection ??
    (missingCrdFields.length > 0 ? outdated : await writeMap(engine, store, version, seen, { version, admission }));
  if (objection) return { objection, isNeeded: !seen && snapshot.rules.holds.holds.length > 0 };

  // Its people are pinned before it is Ready, and so before a policy that came with it destroys anything.
  // The holds are read again, since one that was placed meanwhile has not seen the map.
  const { holds } = (await store.snapshot(namespace)).rules.holds;
  await Promise.all(holds.map(({ name }) => context.of(holdApi).queue.addFirst(keyOf({ namespace, name }))));
  return admission;
}

function completeness(uncovered: readonly Uncovered[]): Finding {
  if (uncovered.length === 0) return met("Complete", "Complete", "No table that looks personal is left out.");
  const tables = uncovered.map(({ table, why }) => `${table} ${why}.`).join(" ");
  return unmet(
    "Complete",
    "Unmapped",
    `${tables} Add each to the map, if only with personal: false. Until then no erasure is complete.`,
  );
}
