import type { DayOfPolicy } from "../../audit/totals.ts";
import type { Engine } from "../../expiry/engine.ts";
import { dueBefore } from "../../expiry/forecast.ts";
import type { Objection } from "../../expiry/reporting.ts";
import { mergeCounts, sumOf } from "../../rules/count.ts";
import { HOUR, SECOND } from "../../rules/duration.ts";
import { formatInstant } from "../../rules/instant.ts";
import { policySpec } from "../../rules/policy.ts";
import { keyOf, splitKey } from "../../rules/resource.ts";
import { obstacleTo, type PolicyReport, type StoreReport } from "../status.ts";
import type { Withheld } from "../withheld.ts";
import { type RuleInWords, ruleInWords } from "./ruleInWords.ts";
import type { StoredVersion } from "./views.sql.ts";

export interface PolicyView {
  namespace: string;
  name: string;
  state: "onTime" | "late" | "stopped" | "notInForce" | "deleted";
  obstacle: Objection | null;
  /** Why it destroys nothing now, as it was asked to. */
  rest: string | null;
  /** Newest first, so the first is in force. A rule is null if this release cannot read it. */
  versions: { version: number; inForceAt: string; rule: RuleInWords | null }[];
  /** A spec that is a dry run, waits for approval, or was refused. */
  waiting: Omit<Withheld, "namespace" | "name"> | null;
  due: number;
  /** Past their deadline, and kept by a hold or a minimum. */
  held: number;
  blockedBy: Record<string, number>;
  lagSeconds: number;
  /** Records that fall due in each of the next 24 hours. */
  forecast: number[];
  /** Over all time. */
  destroyed: number;
  /** The days of the period on which anything went. Lags are null until a worker has added the day's receipts up. */
  days: {
    day: string;
    records: number;
    dependents: number;
    meanLagSeconds: number | null;
    maxLagSeconds: number | null;
  }[];
}

export interface StoreFigures {
  report: StoreReport;
  versions: StoredVersion[];
  totals: DayOfPolicy[];
}

interface Part extends PolicyReport {
  now: number;
  obstacle: Objection | undefined;
  versions: StoredVersion[];
}

/** Each policy once, with its figures from every store added up. */
export function policyViews(
  engine: Engine,
  stores: readonly StoreFigures[],
  withheld: readonly Withheld[],
): PolicyView[] {
  const parts = Map.groupBy(stores.flatMap(partsIn), ({ policy }) => keyOf(policy));
  const allTotals = stores.flatMap((store) => store.totals);
  const totals = Map.groupBy(allTotals, ({ namespace, policy }) => keyOf({ namespace, name: policy }));
  const waiting = new Map(withheld.map(({ namespace, name, ...spec }) => [keyOf({ namespace, name }), spec]));
  return [...new Set([...parts.keys(), ...waiting.keys()])].sort().map((key) => {
    const own = parts.get(key) ?? [];
    // A deleted policy still keeps its promises to the records that it accepted.
    const working = own.filter(
      ({ policy, due, held, forecast }) => !policy.deleted || due + held + forecast.length > 0,
    );
    const obstacle = working.find((part) => part.obstacle)?.obstacle ?? null;
    const lag = Math.max(0, ...working.map((part) => part.lag));
    const idle = own.every(({ policy }) => policy.deleted) ? (waiting.has(key) ? "notInForce" : "deleted") : "onTime";
    return {
      ...splitKey(key),
      obstacle,
      blockedBy: mergeCounts(own.map((part) => part.blockedBy)),
      state: obstacle ? "stopped" : lag > engine.settings.lagObjective ? "late" : idle,
      versions: versionsOf(engine, own),
      rest: own.find(({ rest }) => rest)?.rest?.message ?? null,
      waiting: waiting.get(key) ?? null,
      due: sumOf(own, ({ due }) => due),
      held: sumOf(own, ({ held, retained = 0 }) => held + retained),
      lagSeconds: inSeconds(lag),
      forecast: Array.from({ length: 24 }, (_, hour) => sumOf(own, (part) => dueInHour(part, hour))),
      destroyed: sumOf(totals.get(key) ?? [], ({ records }) => records),
      days: daysOf(totals.get(key) ?? []),
    };
  });
}

function partsIn({ report, versions }: StoreFigures): Part[] {
  const versionsById = Map.groupBy(versions, ({ policyId }) => policyId);
  const cleanupsById = Map.groupBy(report.cleanups, ({ policyId }) => policyId);
  return report.policies.map((part) => ({
    ...part,
    now: report.state.now,
    obstacle: obstacleTo(part, cleanupsById.get(part.policy.id) ?? []),
    versions: versionsById.get(part.policy.id) ?? [],
  }));
}

function dueInHour({ forecast, now }: Part, hour: number): number {
  return dueBefore(forecast, now + (hour + 1) * HOUR) - (hour === 0 ? 0 : dueBefore(forecast, now + hour * HOUR));
}

function versionsOf(engine: Engine, parts: readonly Part[]): PolicyView["versions"] {
  const byNumber = new Map(parts.flatMap(({ versions }) => versions).map((each) => [each.version, each]));
  return [...byNumber.values()]
    .sort((first, second) => second.version - first.version)
    .map(({ version, inForceAt, spec }) => {
      const readable = policySpec.safeParse(spec).data;
      return { version, inForceAt: formatInstant(inForceAt), rule: readable ? ruleInWords(engine, readable) : null };
    });
}

function daysOf(totals: readonly DayOfPolicy[]): PolicyView["days"] {
  return [...Map.groupBy(totals, ({ day }) => day ?? "")]
    .filter(([day]) => day !== "")
    .sort(([first], [second]) => first.localeCompare(second))
    .map(([day, parts]) => {
      const timed = sumOf(parts, (part) => part.timed);
      return {
        day,
        records: sumOf(parts, ({ records }) => records),
        dependents: sumOf(parts, ({ dependents }) => dependents),
        meanLagSeconds: timed > 0 ? inSeconds(sumOf(parts, ({ lagSum }) => lagSum) / timed) : null,
        maxLagSeconds: timed > 0 ? inSeconds(Math.max(...parts.map(({ lagMax }) => lagMax))) : null,
      };
    });
}

function inSeconds(milliseconds: number): number {
  return Math.round(milliseconds) / SECOND;
}
