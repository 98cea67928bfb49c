import type { DayOfPolicy } from "../../audit/totals.ts";
import type { Snapshot } from "../../db/store.ts";
import type { Engine } from "../../expiry/engine.ts";
import { dueBefore } from "../../expiry/forecast.ts";
import type { Objection } from "../../expiry/reporting.ts";
import type { About } from "../../rules/about.ts";
import type { Authorship } from "../../rules/authorship.ts";
import { mergeCounts, sumOf } from "../../rules/count.ts";
import { HOUR, SECOND } from "../../rules/duration.ts";
import { formatInstant } from "../../rules/instant.ts";
import { policySpec } from "../../rules/policy.ts";
import { keyOf, splitKey } from "../../rules/resource.ts";
import { CAUSES } from "../diagnosis/causes.ts";
import { obstacleAmong, POLICY, type Problem } from "../diagnosis/problem.ts";
import { isAtWork } from "../diagnosis/stores.ts";
import { type Filed, unmetIn } from "../filed.ts";
import type { PolicyReport, StoreReport } from "../status.ts";
import { type Overruling, overrulingOf } from "./overruling.ts";
import { type RuleInWords, ruleInWords } from "./ruleInWords.ts";
import type { StoredVersion } from "./views.sql.ts";

export interface PolicyView {
  namespace: string;
  name: string;
  about: About;
  state: "onTime" | "catchingUp" | "late" | "stopped" | "notInForce" | "deleted";
  obstacle: Objection | null;
  /** Why it destroys nothing now, as it was asked to. */
  rest: string | null;
  /** Newest first, so the first is in force. A rule is null if this release cannot read it. */
  versions: (Authorship & { version: number; inForceAt: string; rule: RuleInWords | null })[];
  overruling: Overruling[];
  /** A spec that is a dry run, waits for approval, or was refused. */
  waiting: (Objection & { wouldDestroy: number | null }) | null;
  /** This, `held` and the lag are null while they cannot be counted. */
  due: number | null;
  /** Past their deadline, and kept by a hold or a minimum. */
  held: number | null;
  blockedBy: Record<string, number>;
  lagSeconds: number | null;
  /** Records that fall due in each of the next 24 hours. */
  forecast: number[];
  /** Over all time. */
  destroyed: number;
  archived: number;
  /** The days of the period on which anything went. Lags are null until a worker has added the day's receipts up. */
  days: {
    day: string;
    /** Those that were destroyed. */
    records: number;
    archived: number;
    dependents: number;
    meanLagSeconds: number | null;
    maxLagSeconds: number | null;
  }[];
}

export interface StoreFigures {
  report: StoreReport;
  snapshots: Snapshot[];
  versions: StoredVersion[];
  totals: DayOfPolicy[];
}

interface Part extends PolicyReport {
  now: number;
  versions: StoredVersion[];
  overruling: Overruling[];
}

/** Each policy once, with its figures from every store added up. */
export function policyViews(
  engine: Engine,
  stores: readonly StoreFigures[],
  allFiled: readonly Filed[],
  problems: ReadonlyMap<string, Problem[]>,
): PolicyView[] {
  const filedOf = (kind: string): Map<string, Filed> =>
    new Map(allFiled.filter((each) => each.kind === kind).map((each) => [keyOf(each), each]));
  const [filed, minimums] = [filedOf(POLICY), filedOf("RetentionMinimum")];
  const parts = Map.groupBy(
    stores.flatMap((store) => partsIn(store, minimums)),
    ({ policy }) => keyOf(policy),
  );
  const allTotals = stores.flatMap((store) => store.totals);
  const totals = Map.groupBy(allTotals, ({ namespace, policy }) => keyOf({ namespace, name: policy }));
  return [...new Set([...parts.keys(), ...filed.keys()])].sort().map((key) => {
    const own = parts.get(key) ?? [];
    const obstacle = obstacleAmong(problems.get(key));
    const ready = unmetIn(filed.get(key), "Ready");
    const isWaiting = ready && ready.reason !== obstacle?.reason;
    const idle = own.every(({ policy }) => policy.deleted) ? (ready ? "notInForce" : "deleted") : "onTime";
    const known = (value: number): number | null => (own.some(({ isUnknown }) => isUnknown) ? null : value);
    return {
      ...splitKey(key),
      about: filed.get(key)?.about ?? {},
      obstacle: obstacle ? { reason: obstacle.reason, message: obstacle.message } : null,
      blockedBy: mergeCounts(own.map((part) => part.blockedBy)),
      state: obstacle && own.length > 0 ? (CAUSES[obstacle.cause].effect ?? "catchingUp") : idle,
      versions: versionsOf(engine, own),
      overruling: own[0]?.overruling ?? [],
      rest: own.find(({ rest }) => rest)?.rest?.message ?? null,
      waiting: isWaiting
        ? { reason: ready.reason, message: ready.message, wouldDestroy: filed.get(key)?.wouldDestroy ?? null }
        : null,
      due: known(sumOf(own, ({ due }) => due)),
      held: known(sumOf(own, ({ held, retained = 0 }) => held + retained)),
      lagSeconds: known(inSeconds(Math.max(0, ...own.filter(isAtWork).map((part) => part.lag)))),
      forecast: Array.from({ length: 24 }, (_, hour) => sumOf(own, (part) => dueInHour(part, hour))),
      destroyed: sumOf(totals.get(key) ?? [], ({ records }) => records),
      archived: sumOf(totals.get(key) ?? [], ({ moved }) => moved),
      days: daysOf(totals.get(key) ?? []),
    };
  });
}

function partsIn({ report, versions, snapshots }: StoreFigures, filed: ReadonlyMap<string, Filed>): Part[] {
  const versionsById = Map.groupBy(versions, ({ policyId }) => policyId);
  const minimumsIn = new Map(snapshots.map(({ rules }) => [rules.namespace, rules.minimums]));
  return report.policies.map((part) => {
    const { namespace, id } = part.policy;
    const described = (minimumsIn.get(namespace) ?? []).map((each) => ({
      ...each,
      ...filed.get(keyOf({ namespace, name: each.name }))?.about,
    }));
    return {
      ...part,
      now: report.state.now,
      versions: versionsById.get(id) ?? [],
      overruling: overrulingOf(part, described),
    };
  });
}

function dueInHour({ forecast, now }: Part, hour: number): number {
  return dueBefore(forecast, now + (hour + 1) * HOUR) - (hour === 0 ? 0 : dueBefore(forecast, now + hour * HOUR));
}

function versionsOf(engine: Engine, parts: readonly Part[]): PolicyView["versions"] {
  const byNumber = new Map(parts.flatMap(({ versions }) => versions).map((each) => [each.version, each]));
  return [...byNumber.values()]
    .sort((first, second) => second.version - first.version)
    .map(({ version, inForceAt, spec, authorship }, index) => {
      const readable = policySpec.safeParse(spec).data;
      const rule = readable ? ruleInWords(engine, readable, index === 0 ? parts[0]?.overruling : []) : null;
      return { version, inForceAt: formatInstant(inForceAt), rule, ...authorship };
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
        archived: sumOf(parts, ({ moved }) => moved),
        dependents: sumOf(parts, ({ dependents }) => dependents),
        meanLagSeconds: timed > 0 ? inSeconds(sumOf(parts, ({ lagSum }) => lagSum) / timed) : null,
        maxLagSeconds: timed > 0 ? inSeconds(Math.max(...parts.map(({ lagMax }) => lagMax))) : null,
      };
    });
}

function inSeconds(milliseconds: number): number {
  return Math.round(milliseconds) / SECOND;
}
