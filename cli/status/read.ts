import type { Store } from "../../engine/db/store.ts";
import type { ErasureReport } from "../../engine/erasures/report.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { dueBefore } from "../../engine/expiry/forecast.ts";
import type { Signal } from "../../engine/expiry/pace.sql.ts";
import type { Objection } from "../../engine/expiry/reporting.ts";
import { type VacuumInWords, vacuumsIn } from "../../engine/expiry/sources.ts";
import { holdTable, type StoredHold } from "../../engine/holds/holds.sql.ts";
import { minimumTable } from "../../engine/minimums/minimums.sql.ts";
import { diagnose } from "../../engine/reports/diagnosis/diagnose.ts";
import { byPolicy, obstacleAmong, POLICY, type Problem } from "../../engine/reports/diagnosis/problem.ts";
import { readKnown } from "../../engine/reports/diagnosis/read.ts";
import { isAtWork, type KnownStore } from "../../engine/reports/diagnosis/stores.ts";
import { unmetIn } from "../../engine/reports/filed.ts";
import type { StoreReport } from "../../engine/reports/status.ts";
import { sumOf } from "../../engine/rules/count.ts";
import { mapInWords } from "../../engine/rules/dataMap.ts";
import { HOUR, MINUTE } from "../../engine/rules/duration.ts";
import { SUBJECT_KINDS, storedScope } from "../../engine/rules/hold.ts";
import { formatInstant, formatInstantOrNull } from "../../engine/rules/instant.ts";
import { liveMap } from "../../engine/rules/mapPolicies.ts";
import { minimumInWords, minimumSpec } from "../../engine/rules/minimum.ts";
import { agesInWords } from "../../engine/rules/policy.ts";
import { keyOf, type ResourceName } from "../../engine/rules/resource.ts";
import { currentVersion } from "../../engine/rules/rules.ts";

export interface Status {
  stores: { name: string; state: string; error?: string; slowedBy?: Signal | undefined; signalsLeftOut?: string[] }[];
  problems: Problem[];
  pauses: { store: string; namespace: string; since: string; by: string; reason: string | null }[];
  policies: {
    namespace: string;
    name: string;
    source: string;
    version: number;
    ages: string;
    state: string;
    /** These are null while they cannot be counted. */
    due: number | null;
    held: number | null;
    retained: number | null;
    blocked: number | null;
    lagSeconds: number | null;
    slowedBy?: Signal | undefined;
  }[];
  /** Dry runs, and specs that wait or were refused, as the operator last saw them. */
  notInForce: (ResourceName & Objection & { wouldDestroy: number | null })[];
  maps: { namespace: string; name: string; store: string; maps: string }[];
  holds: { namespace: string; name: string; subjects: string; effectiveAt: string | null }[];
  minimums: { namespace: string; name: string; keeps: string; effectiveAt: string | null }[];
  /** Those that are not complete. */
  erasures: {
    namespace: string;
    name: string;
    reference: string;
    effectiveAt: string;
    erased: number;
    kept: number;
    remaining: number;
  }[];
  vacuums: VacuumInWords[];
  /** Records that fall due in each of the next 60 minutes, and of the next 48 half hours. */
  forecast: { byMinute: number[]; byHalfHour: number[] };
}

/** These states are spelt otherwise than their reasons. */
const STATES: Record<string, string> = {
  RulesUnconfirmed: "unconfirmed",
  Paused: "paused",
  UnreadableHold: "unreadableHold",
  Unreadable: "unreadable",
  Suspended: "suspended",
};

export async function readStatus(engine: Engine, only: string | undefined): Promise<Status> {
  const isWanted = ({ namespace = "*" }: { namespace?: string | undefined }): boolean =>
    only === undefined || namespace === only || namespace === "*";
  const known = await readKnown(engine);
  const problems = diagnose(known, true).filter(({ subject }) => isWanted(subject));
  const reports = known.stores.flatMap(({ report }) =>
    report ? { ...report, policies: report.policies.filter(({ policy }) => isWanted(policy)) } : [],
  );
  const inEach = async <Row extends ResourceName>(read: (store: Store) => Promise<Row[]>): Promise<Row[]> =>
    (await Promise.all(reports.map(({ store }) => read(store)))).flat().filter(isWanted);
  const forecast = (steps: number, width: number): number[] => {
    const until = (span: number): number =>
      sumOf(reports, ({ state, policies }) =>
        sumOf(policies, (policy) => dueBefore(policy.forecast, state.now + span)),
      );
    return Array.from(
      { length: steps },
      (_, step) => until((step + 1) * width) - (step === 0 ? 0 : until(step * width)),
    );
  };
  return {
    stores: known.stores.map((store) => {
      const { signal: slowedBy, leftOut = [] } = store.report?.pace ?? {};
      return { ...storeRow(store), slowedBy, ...(leftOut.length > 0 && { signalsLeftOut: leftOut }) };
    }),
    problems,
    pauses: reports.flatMap(({ store, pauses }) =>
      pauses.map(({ at, ...pause }) => ({ store: store.name, since: formatInstant(at), ...pause })),
    ),
    policies: policyRows(reports, byPolicy(problems)),
    notInForce: known.filed.filter(isWanted).flatMap((filed) => {
      const { kind, namespace, name, wouldDestroy = null } = filed;
      const ready = kind === POLICY && unmetIn(filed, "Ready");
      return ready ? { namespace, name, reason: ready.reason, message: ready.message, wouldDestroy } : [];
    }),
    maps: await inEach(mapRows),
    holds: holdRows(await inEach(({ database }) => holdTable.inForce(database))),
    minimums: [...new Map((await inEach(minimumRows)).map((row) => [keyOf(row), row])).values()],
    erasures: known.erasures.filter(isWanted).map(erasureRow),
    vacuums: (await Promise.all(reports.map(({ store }) => vacuumsIn(engine, store)))).flat().filter(isWanted),
    forecast: { byMinute: forecast(60, MINUTE), byHalfHour: forecast(48, HOUR / 2) },
  };
}

function storeRow({ name, error, report, keyringTrouble }: KnownStore): Status["stores"][number] {
  if (error !== undefined || !report) return { name, state: "down", error };
  if (keyringTrouble) return { name, state: "no keyring", error: keyringTrouble };
  const { confirmed, paused, unreadableHolds, readOnlyBy } = report.state;
  if (readOnlyBy === "server") return { name, state: "read-only" };
  if (!confirmed) return { name, state: "rules unconfirmed" };
  const stopped = [...new Set(unreadableHolds.map((flag) => flag.split("/")[0]))];
  const parts = Object.entries({ paused, stopped }).filter(([, namespaces]) => namespaces.length > 0);
  return { name, state: parts.map(([state, namespaces]) => `${state}: ${namespaces.join(", ")}`).join("; ") || "ok" };
}

function policyRows(reports: readonly StoreReport[], problems: ReadonlyMap<string, Problem[]>): Status["policies"] {
  const parts = reports.flatMap(({ policies }) => policies).filter(isAtWork);
  const groups = [...Map.groupBy(parts, ({ policy }) => `${keyOf(policy)}/${policy.source}`)].sort(
    ([first], [second]) => first.localeCompare(second),
  );
  return groups.flatMap(([, group]) => {
    const policy = group[0]?.policy;
    if (!policy) return [];
    const current = currentVersion(policy);
    const own = problems.get(keyOf(policy));
    const reason = (obstacleAmong(own) ?? own?.find(({ cause }) => cause === "OutsideHours"))?.reason;
    const known = (value: number): number | null => (group.some(({ isUnknown }) => isUnknown) ? null : value);
    return {
      namespace: policy.namespace,
      name: policy.name,
      source: policy.source,
      version: current?.version ?? 0,
      ages: current ? agesInWords(current.spec) : "",
      state: reason ? (STATES[reason] ?? reason) : policy.deleted ? "deleted" : "in force",
      due: known(sumOf(group, ({ due }) => due)),
      held: known(sumOf(group, ({ held }) => held)),
      retained: known(sumOf(group, ({ retained = 0 }) => retained)),
      blocked: known(sumOf(group, ({ blockedBy }) => sumOf(Object.values(blockedBy), Number))),
      lagSeconds: known(Math.round(Math.max(...group.map(({ lag }) => lag)) / 100) / 10),
      slowedBy: group.find(({ slowedBy }) => slowedBy)?.slowedBy,
    };
  });
}

async function mapRows(store: Store): Promise<Status["maps"]> {
  return (await store.snapshots()).flatMap(({ rules }) => {
    const map = liveMap(rules);
    return map ? { namespace: rules.namespace, name: map.name, store: store.name, maps: mapInWords(map.spec) } : [];
  });
}

function holdRows(holds: readonly StoredHold[]): Status["holds"] {
  return [...Map.groupBy(holds, ({ namespace, name }) => `${namespace}/${name}`).values()].flatMap((inStores) => {
    const [hold] = inStores;
    if (!hold) return [];
    const scope = storedScope.safeParse(hold.scope).data;
    const named = SUBJECT_KINDS.filter((kind) => scope?.[kind].length).map(
      (kind) => `${kind}: ${scope?.[kind].length}`,
    );
    const effectiveAt = formatInstantOrNull(Math.max(...inStores.map((each) => each.effectiveAt ?? Infinity)));
    return {
      namespace: hold.namespace,
      name: hold.name,
      subjects: !scope ? "unreadable" : scope.all ? "all" : named.join(", "),
      effectiveAt,
    };
  });
}

async function minimumRows({ database }: Store): Promise<Status["minimums"]> {
  return (await minimumTable.inForce(database)).map(({ namespace, name, spec, effectiveAt }) => {
    const parsed = minimumSpec.safeParse(spec).data;
    return {
      namespace,
      name,
      keeps: parsed ? minimumInWords(parsed) : "unreadable",
      effectiveAt: formatInstantOrNull(effectiveAt),
    };
  });
}

function erasureRow({ namespace, name, reference, effectiveAt, places }: ErasureReport): Status["erasures"][number] {
  return {
    namespace,
    name,
    reference,
    effectiveAt,
    erased: sumOf(places, ({ erased, dependents }) => erased + dependents),
    kept: sumOf(places, ({ kept }) => kept),
    remaining: sumOf(places, ({ remaining }) => remaining),
  };
}
