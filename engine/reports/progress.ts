import { destroyedAfter, lastEntryId } from "../audit/totals.ts";
import type { Store } from "../db/store.ts";
import { clockOf } from "../db/transactions.sql.ts";
import type { Engine } from "../expiry/engine.ts";
import { Reaper } from "../expiry/reaper.ts";
import type { Objection } from "../expiry/reporting.ts";
import { isDerived } from "../rules/derivedPolicies.ts";
import type { ResourceName } from "../rules/resource.ts";
import { keyOf } from "../rules/resource.ts";
import { CAUSES } from "./diagnosis/causes.ts";
import { diagnose } from "./diagnosis/diagnose.ts";
import { byPolicy } from "./diagnosis/problem.ts";
import { reportOn, type StoreReport } from "./status.ts";

/** How far one policy has got with what was due when a run began. */
export interface PolicyProgress extends ResourceName {
  destroyed: number;
  archived: number;
  dependents: number;
  due: number;
  isUnknown?: boolean | undefined;
  held: number;
  blocked: number;
  finished: boolean;
  isScanning: boolean;
  /** Why it will not finish without a person's help. */
  obstacle: Objection | undefined;
}

export interface Progress {
  report: StoreReport;
  policies: PolicyProgress[];
}

/** Follows the work in one store from now on, by its records and receipts and not by any worker's word. */
export async function followProgress(engine: Engine, store: Store): Promise<() => Promise<Progress>> {
  const [beganAt, firstEntry] = [await clockOf(store.database), await lastEntryId(store.database)];
  const reaper = new Reaper(engine, store);
  /** Policies whose scans have not all ended yet. `due` alone would miss blocked rows and newly released records. */
  let unscanned: Set<number> | undefined;

  return async () => {
    const waiting = new Set((await reaper.detect()).map(({ policyId }) => policyId));
    unscanned = unscanned?.intersection(waiting) ?? waiting;
    const whole = await reportOn(engine, store);
    const { policies, cleanups, templateIds } = whole;
    const scanning = new Set([...unscanned].map((id) => templateIds.get(id) ?? id));
    const receipts = await destroyedAfter(store.database, firstEntry);
    const now = await clockOf(store.database);
    const { lagObjective } = engine.settings;
    const problems = byPolicy(diagnose({ now, lagObjective, stores: [{ name: store.name, report: whole }] }));
    // The policies of a map and of archive tables have no age and so no report, but their receipts count.
    const erased = receipts
      .map(({ namespace, policy: name, records: destroyed, dependents }) => ({
        namespace,
        name,
        destroyed,
        dependents,
      }))
      .filter((each) => isDerived(each) && !policies.some(({ policy }) => keyOf(policy) === keyOf(each)))
      .map((each) => ({
        ...each,
        archived: 0,
        due: 0,
        held: 0,
        blocked: 0,
        isScanning: false,
        finished: true,
        obstacle: undefined,
      }));
    const reported = policies.flatMap((report) => {
      const { policy, due, held, retained = 0, blockedBy, oldestDueAt, rest } = report;
      const isScanning = report.isScanning === true && !rest;
      const { namespace, name } = policy;
      const gone = receipts.find((each) => each.namespace === namespace && each.policy === name);
      const owed = cleanups.filter(({ policyId, owedSince }) => policyId === policy.id && owedSince <= now);
      if (policy.deleted && !gone && due + owed.length === 0) return [];
      const obstacle = problems.get(keyOf(policy))?.find(({ cause }) => CAUSES[cause].effect === "stopped");
      // What falls due while the run goes on is the next run's, or a busy table would keep it going for ever.
      const isDrained = (due === 0 || (oldestDueAt ?? 0) > beganAt) && !scanning.has(policy.id);
      return {
        namespace,
        name,
        destroyed: gone?.records ?? 0,
        archived: gone?.moved ?? 0,
        dependents: gone?.dependents ?? 0,
        due,
        isUnknown: report.isUnknown,
        held: held + retained,
        isScanning,
        blocked: Object.values(blockedBy).reduce((total, rows) => total + rows, 0),
        finished: isDrained && !isScanning && owed.length === 0 && !obstacle,
        obstacle,
      };
    });
    return { report: whole, policies: [...reported, ...erased] };
  };
}
