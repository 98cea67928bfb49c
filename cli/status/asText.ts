import { SIGNALS } from "../../engine/expiry/pace.sql.ts";
import type { Problem } from "../../engine/reports/diagnosis/problem.ts";
import { DAY, formatDuration, HOUR } from "../../engine/rules/duration.ts";
import { barChart } from "../barChart.ts";
import { table } from "../output.ts";
import type { Status } from "./read.ts";

function problemAsText({ severity, title, since, message }: Problem): string[] {
  const label = { problem: "Problem", decision: "Decision", notice: "Notice" }[severity];
  return [`${label}: ${title}${since ? `, since ${since}` : ""}.`, `  ${message}`, ""];
}

/** With no rows, the section says `empty`, or is left out if that is not given. */
function section(header: string[], rows: (string | number)[][], empty?: string): string[] {
  if (rows.length > 0) return [...table([header, ...rows]), ""];
  return empty === undefined ? [] : [empty, ""];
}

export function statusAsText({
  stores,
  problems,
  pauses,
  policies,
  notInForce,
  maps,
  holds,
  minimums,
  erasures,
  vacuums,
  forecast,
}: Status): string[] {
  const isWhole = stores.every(({ state }) => state !== "down");
  const none = (rule: string): string =>
    isWhole ? `No ${rule} is in force.` : `Whether any ${rule} is in force is unknown.`;
  return [
    ...section(
      ["STORE", "STATE"],
      stores.map(({ name, state, error }) => [name, error ? `${state}: ${error}` : state]),
      "",
    ),
    ...stores.flatMap(({ name, slowedBy, signalsLeftOut = [] }) => [
      ...(slowedBy ? [`Backlogs in store ${name} give way to ${SIGNALS[slowedBy]}.`, ""] : []),
      ...signalsLeftOut.flatMap((signal) => [`The pace of store ${name} leaves out ${signal}.`, ""]),
    ]),
    ...problems.flatMap(problemAsText),
    ...section(
      ["STORE", "PAUSED", "SINCE", "BY", "REASON"],
      pauses.map(({ store, namespace, since, by, reason }) => [store, namespace, since, by, reason ?? ""]),
    ),
    ...section(
      ["NAMESPACE", "POLICY", "SOURCE", "VERSION", "STATE", "DUE", "HELD", "BLOCKED", "LAG", "AGES"],
      policies.map((row) => [
        row.namespace,
        row.name,
        row.source,
        row.version,
        row.slowedBy ? `${row.state}, slowed by ${row.slowedBy}` : row.state,
        row.due ?? "unknown",
        row.held === null ? "unknown" : row.held + (row.retained ?? 0),
        row.blocked ?? "unknown",
        row.lagSeconds === null ? "unknown" : `${row.lagSeconds}s`,
        row.ages,
      ]),
      none("policy"),
    ),
    ...section(
      ["NAMESPACE", "NOT IN FORCE", "REASON", "WOULD DESTROY"],
      notInForce.map((row) => [row.namespace, row.name, row.reason, row.wouldDestroy ?? ""]),
    ),
    ...section(
      ["NAMESPACE", "DATA MAP", "STORE", "MAPS"],
      maps.map((row) => [row.namespace, row.name, row.store, row.maps]),
    ),
    ...section(
      ["NAMESPACE", "HOLD", "SUBJECTS", "EFFECTIVE"],
      holds.map((row) => [row.namespace, row.name, row.subjects, row.effectiveAt ?? "not yet"]),
      none("hold"),
    ),
    ...section(
      ["NAMESPACE", "MINIMUM", "KEEPS", "EFFECTIVE"],
      minimums.map((row) => [row.namespace, row.name, row.keeps, row.effectiveAt ?? "not yet"]),
    ),
    ...section(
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
    ),
    ...section(
      ["NAMESPACE", "TABLE", "VACUUMED", "FREE", "DELETED ROWS"],
      vacuums.map(({ namespace, table, vacuumedAt, freeBytes, isOwed, heldBackBy }) => [
        namespace,
        table,
        vacuumedAt ?? "not yet",
        freeBytes === null ? "" : `about ${Math.round(freeBytes / 2 ** 20)} MiB`,
        isOwed ? `wait for a vacuum${heldBackBy ? `: ${heldBackBy}` : ""}` : "removed",
      ]),
    ),
    ...barChart("Due in the next hour, by minute", forecast.byMinute, `+${formatDuration(HOUR)}`),
    "",
    ...barChart("Due in the next day, by half hour", forecast.byHalfHour, `+${formatDuration(DAY)}`),
  ];
}
