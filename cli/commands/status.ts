import type { Command } from "commander";
import { hostProblems } from "../../engine/db/guest.ts";
import { keyringFor } from "../../engine/db/installation.ts";
import { pausesIn } from "../../engine/db/state.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import { troubledNamespaces } from "../../engine/erasures/erasures.sql.ts";
import { reportErasuresSince } from "../../engine/erasures/report.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { dueBefore } from "../../engine/expiry/forecast.ts";
import type { Objection } from "../../engine/expiry/reporting.ts";
import { holdTable, type StoredHold } from "../../engine/holds/holds.sql.ts";
import { minimumTable } from "../../engine/minimums/minimums.sql.ts";
import { reportOn, type StoreReport } from "../../engine/reports/status.ts";
import { readWithheld, type Withheld } from "../../engine/reports/withheld.ts";
import { sumOf } from "../../engine/rules/count.ts";
import { mapInWords } from "../../engine/rules/dataMap.ts";
import { DAY, formatDuration, HOUR, MINUTE } from "../../engine/rules/duration.ts";
import { SUBJECT_KINDS, storedScope } from "../../engine/rules/hold.ts";
import { formatInstant, formatInstantOrNull } from "../../engine/rules/instant.ts";
import { liveMap } from "../../engine/rules/mapPolicies.ts";
import { minimumInWords, minimumSpec } from "../../engine/rules/minimum.ts";
import { agesInWords } from "../../engine/rules/policy.ts";
import { currentVersion } from "../../engine/rules/rules.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import { barChart } from "../barChart.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { namespaceOption, type OutputOptions, print, table, withOutputOption } from "../output.ts";

interface Status {
  stores: { name: string; state: string; error?: string }[];
  /** What Lapse's own tables break in the databases that they are in, and erasures that need a person. */
  problems: (Objection & { database: string })[];
  pauses: { store: string; namespace: string; since: string; by: string; reason: string | null }[];
  policies: {
    namespace: string;
    name: string;
    source: string;
    version: number;
    ages: string;
    state: string;
    due: number;
    held: number;
    blocked: number;
    lagSeconds: number;
  }[];
  /** Dry runs, and specs that wait or were refused, as the operator last saw them. */
  notInForce: Withheld[];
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
  /** Records that fall due in each of the next 60 minutes, and of the next 48 half hours. */
  forecast: { byMinute: number[]; byHalfHour: number[] };
}

export function addStatus(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("status")))
    .description("Show stores, policies, maps, holds, minimums, open erasures, lag and the forecast")
    .addOption(namespaceOption("one namespace. Default: all"))
    .action((options: InstallationOptions & OutputOptions & { namespace?: string }) =>
      withEngine(options, async (engine) => {
        const status = await readStatus(engine, (namespace) => namespace === (options.namespace ?? namespace));
        print(options, status, asText);
        if (status.stores.some(({ error }) => error)) process.exitCode = 1;
      }),
    );
}

async function readStatus(engine: Engine, wanted: (namespace: string) => boolean): Promise<Status> {
  const reports: StoreReport[] = [];
  const holds: StoredHold[] = [];
  const pauses: Status["pauses"] = [];
  const maps: Status["maps"] = [];
  const stores = await Promise.all(
    [...engine.stores.values()].map(async (store) => {
      try {
        const report = await reportOn(engine, store);
        reports.push({ ...report, policies: report.policies.filter(({ policy }) => wanted(policy.namespace)) });
        holds.push(...(await holdTable.inForce(store.database)).filter(({ namespace }) => wanted(namespace)));
        for (const { at, ...pause } of await pausesIn(store.database))
          pauses.push({ store: store.name, since: formatInstant(at), ...pause });
        maps.push(...(await mapRows(store)).filter(({ namespace }) => wanted(namespace)));
        const { keyringId } = report.state;
        const error = keyringId === null ? undefined : keyringTrouble(engine, { store, keyringId });
        if (error) return { name: store.name, state: "no keyring", error };
        return { name: store.name, state: stateInWords(report.state) };
      } catch (error) {
        return { name: store.name, state: "down", error: causeOf(error) };
      }
    }),
  );
  const forecast = (steps: number, width: number): number[] => {
    const until = (span: number): number =>
      sum(reports, ({ state, policies }) => sum(policies, (policy) => dueBefore(policy.forecast, state.now + span)));
    return Array.from(
      { length: steps },
      (_, step) => until((step + 1) * width) - (step === 0 ? 0 : until(step * width)),
    );
  };
  return {
    stores,
    problems: [...(await hostProblems(engine)), ...(await erasureProblems(engine))],
    pauses,
    policies: policyRows(reports),
    notInForce: (await readWithheld(reports.map(({ store }) => store))).filter(({ namespace }) => wanted(namespace)),
    maps,
    holds: holdRows(holds),
    ...(await complianceRows(
      engine,
      reports.map(({ store }) => store),
      wanted,
    )),
    forecast: { byMinute: forecast(60, MINUTE), byHalfHour: forecast(48, HOUR / 2) },
  };
}

function stateInWords({ confirmed, paused, unreadableHolds }: StoreReport["state"]): string {
  if (!confirmed) return "rules unconfirmed";
  const stopped = [...new Set(unreadableHolds.map((flag) => flag.split("/")[0]))];
  const parts = Object.entries({ paused, stopped }).filter(([, namespaces]) => namespaces.length > 0);
  return parts.map(([state, namespaces]) => `${state}: ${namespaces.join(", ")}`).join("; ") || "ok";
}

function keyringTrouble(engine: Engine, owner: Parameters<typeof keyringFor>[1]): string | undefined {
  try {
    return void keyringFor(engine, owner);
  } catch (error) {
    return causeOf(error);
  }
}

function sum<T>(items: readonly T[], value: (item: T) => number): number {
  return items.reduce((total, item) => total + value(item), 0);
}

function policyRows(reports: readonly StoreReport[]): Status["policies"] {
  const parts = reports
    .flatMap(({ policies }) => policies)
    .filter(({ policy, due, held, forecast }) => !policy.deleted || due + held + forecast.length > 0);
  const groups = [...Map.groupBy(parts, ({ policy }) => `${policy.namespace}/${policy.name}/${policy.source}`)].sort(
    ([first], [second]) => first.localeCompare(second),
  );
  return groups.flatMap(([, group]) => {
    const policy = group[0]?.policy;
    if (!policy) return [];
    const current = currentVersion(policy);
    const states = group.map((part) =>
      part.policy.fault
        ? "unreadable"
        : (part.stoppedBy ??
          (part.policy.suspended
            ? "suspended"
            : part.policy.tripped
              ? "BreakerTripped"
              : (part.trouble ?? part.rest)?.reason)),
    );
    return {
      namespace: policy.namespace,
      name: policy.name,
      source: policy.source,
      version: current?.version ?? 0,
      ages: current ? agesInWords(current.spec) : "",
      state: states.find(Boolean) ?? (policy.deleted ? "deleted" : "in force"),
      due: sum(group, ({ due }) => due),
      held: sum(group, ({ held }) => held),
      blocked: sum(group, ({ blockedBy }) => sum(Object.values(blockedBy), Number)),
      lagSeconds: Math.round(Math.max(...group.map(({ lag }) => lag)) / 100) / 10,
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

async function complianceRows(
  engine: Engine,
  stores: Store[],
  wanted: (namespace: string) => boolean,
): Promise<Pick<Status, "minimums" | "erasures">> {
  const stored = (await Promise.all(stores.map(({ database }) => minimumTable.inForce(database)))).flat();
  const minimums = new Map(
    stored
      .filter(({ namespace }) => wanted(namespace))
      .map(({ namespace, name, spec, effectiveAt }) => {
        const parsed = minimumSpec.safeParse(spec).data;
        return [
          `${namespace}/${name}`,
          {
            namespace,
            name,
            keeps: parsed ? minimumInWords(parsed) : "unreadable",
            effectiveAt: formatInstantOrNull(effectiveAt),
          },
        ];
      }),
  );
  const erasures = (await reportErasuresSince(engine, stores, { wanted })).map((report) => ({
    namespace: report.namespace,
    name: report.name,
    reference: report.reference,
    effectiveAt: report.effectiveAt,
    erased: sumOf(report.places, ({ erased, dependents }) => erased + dependents),
    kept: sumOf(report.places, ({ kept }) => kept),
    remaining: sumOf(report.places, ({ remaining }) => remaining),
  }));
  return { minimums: [...minimums.values()], erasures };
}

function asText({
  stores,
  problems,
  pauses,
  policies,
  notInForce,
  maps,
  holds,
  minimums,
  erasures,
  forecast,
}: Status): string[] {
  const section = (header: string[], rows: (string | number)[][], none: string): string[] => [
    ...(rows.length > 0 ? table([header, ...rows]) : [none]),
    "",
  ];
  return [
    ...section(
      ["STORE", "STATE"],
      stores.map(({ name, state, error }) => [name, error ? `${state}: ${error}` : state]),
      "",
    ),
    ...problems.flatMap(({ database, message }) => [`Problem in ${database}: ${message}`, ""]),
    ...(pauses.length > 0
      ? section(
          ["STORE", "PAUSED", "SINCE", "BY", "REASON"],
          pauses.map(({ store, namespace, since, by, reason }) => [store, namespace, since, by, reason ?? ""]),
          "",
        )
      : []),
    ...section(
      ["NAMESPACE", "POLICY", "SOURCE", "VERSION", "STATE", "DUE", "HELD", "BLOCKED", "LAG", "AGES"],
      policies.map((row) => [
        row.namespace,
        row.name,
        row.source,
        row.version,
        row.state,
        row.due,
        row.held,
        row.blocked,
        `${row.lagSeconds}s`,
        row.ages,
      ]),
      "No policy is in force.",
    ),
    ...(notInForce.length > 0
      ? section(
          ["NAMESPACE", "NOT IN FORCE", "REASON", "WOULD DESTROY", "MESSAGE"],
          notInForce.map((row) => [row.namespace, row.name, row.reason, row.wouldDestroy ?? "", row.message]),
          "",
        )
      : []),
    ...(maps.length > 0
      ? section(
          ["NAMESPACE", "DATA MAP", "STORE", "MAPS"],
          maps.map((row) => [row.namespace, row.name, row.store, row.maps]),
          "",
        )
      : []),
    ...section(
      ["NAMESPACE", "HOLD", "SUBJECTS", "EFFECTIVE"],
      holds.map((row) => [row.namespace, row.name, row.subjects, row.effectiveAt ?? "not yet"]),
      "No hold is in force.",
    ),
    ...(minimums.length > 0
      ? section(
          ["NAMESPACE", "MINIMUM", "KEEPS", "EFFECTIVE"],
          minimums.map((row) => [row.namespace, row.name, row.keeps, row.effectiveAt ?? "not yet"]),
          "",
        )
      : []),
    ...(erasures.length > 0
      ? section(
          ["NAMESPACE", "OPEN ERASURE", "REFERENCE", "ERASED", "KEPT", "REMAINING", "EFFECTIVE"],
          erasures.map((row) => [
            row.namespace,
            row.name,
            row.reference,
            row.erased,
            row.kept,
            row.remaining,
            row.effectiveAt,
          ]),
          "",
        )
      : []),
    ...barChart("Due in the next hour, by minute", forecast.byMinute, `+${formatDuration(HOUR)}`),
    "",
    ...barChart("Due in the next day, by half hour", forecast.byHalfHour, `+${formatDuration(DAY)}`),
  ];
}

/** A request is secret, so this names only its namespace. A store that is down is reported elsewhere. */
async function erasureProblems({ stores }: Engine): Promise<Status["problems"]> {
  const problems: Status["problems"] = [];
  for (const { name, database } of stores.values()) {
    for (const { namespace, isContested, hasReappeared } of await troubledNamespaces(database).catch(() => [])) {
      const add = (reason: string, trouble: string): number =>
        problems.push({
          database: `store ${name}`,
          reason,
          message: `An erasure request in namespace ${namespace} ${trouble}`,
        });
      if (isContested)
        add(
          "ErasureNameReused",
          "has the name of an earlier one, and erases nothing. File it under a name of its own.",
        );
      if (hasReappeared)
        add("Reappeared", "was complete, and its rows are back. Run `lapse erasure reapply` with its name.");
    }
  }
  return problems;
}
