// Zones, styles of date and fixed dates.
import { DAY } from "../../../../rules/duration.ts";
import { isZoneName } from "../../../../rules/hours.ts";
import type { Relation } from "../../catalog/relations.sql.ts";
import { fieldsOf, findAll, type Node, parseExpression, partsOf, SqlProblem } from "../../sql/tree.ts";
import type { Cleanup } from "./cleanup.ts";
import type { Draft } from "./draft.ts";
import { columnOf, constantOf, operation } from "./parts.ts";
import type { SessionFacts } from "./session.sql.ts";

const UTC = /^((etc\/)?(utc|uct|gmt|zulu|universal|greenwich)([+-]?0)?|<[+-]00>[+-]00)$/i;
export const TIME_TYPE = /^(time|date|interval|ts(tz)?range)/;
const TIME_FUNCTION = /^(now|age|to_char|overlaps|extract)$|date|time/;

export function isUtc(zone: string): boolean {
  return UTC.test(zone);
}

/** The zone in which the job reads a clock that has none, as a policy names it. */
export function clockZoneOf({ TimeZone: zone }: SessionFacts): string {
  if (isZoneName(zone)) return zone;
  if (isUtc(zone)) return "UTC";
  throw new SqlProblem(
    `Its clock has no zone, so it is read in ${zone}, which a policy cannot name. Start the script with that zone's full name, as in SET TIME ZONE 'America/New_York'.`,
  );
}

/** The settings for times that the job may have otherwise than Lapse, each with the job's value. */
export function differingSettings({ settings }: Cleanup, job: SessionFacts, lapse: SessionFacts): string[] {
  const isSet = (name: string): boolean => settings.some((setting) => setting.name === name.toLowerCase());
  const styles = (["DateStyle", "IntervalStyle"] as const).filter((name) => isSet(name) && job[name] !== lapse[name]);
  const isSameZone = job.TimeZone === lapse.TimeZone || (isUtc(job.TimeZone) && isUtc(lapse.TimeZone));
  return [...(isSameZone ? [] : ["TimeZone" as const]), ...styles].map((name) => `${name} ${job[name]}`);
}

/** Whether the draft has SQL or values whose meaning could depend on those settings. A clock's own column has none. */
export async function dependsOnTimeSettings(draft: Draft, tables: readonly Relation[]): Promise<boolean> {
  const isTime = (name: string | undefined): boolean =>
    tables.some(({ columns }) => columns.some((column) => column.name === name && TIME_TYPE.test(column.type)));
  const trees = await Array.fromAsync([draft.condition ?? [], draft.clock?.expression ?? []].flat(), parseExpression);
  const onlyTested = findAll(trees, "NullTest").map(({ arg }) => fieldsOf(arg, "ColumnRef"));
  const read = findAll(trees, "ColumnRef").filter((column) => !onlyTested.includes(column));
  return (
    (draft.where ?? []).some(({ column, values }) => values && isTime(column)) ||
    read.some(({ fields }) => isTime(partsOf(fields).at(-1))) ||
    findAll(trees, "TypeCast").some(({ typeName }) => TIME_TYPE.test(partsOf(typeName?.names).at(-1) ?? "")) ||
    findAll(trees, "FuncCall").some(({ funcname }) => TIME_FUNCTION.test(partsOf(funcname).at(-1) ?? "")) ||
    findAll(trees, "SQLValueFunction").length > 0
  );
}

/** A note for each test like `at < '2024-01-01'`. `instantOf` gives NaN for a text that is no time. */
export async function fixedDateNotes(
  tests: readonly Node[],
  instantOf: (text: string) => Promise<number>,
): Promise<string[]> {
  const notes: string[] = [];
  for (const each of findAll(tests, "A_Expr")) {
    const test = { A_Expr: each };
    const between = each.kind === "AEXPR_BETWEEN" ? [each.lexpr, fieldsOf(each.rexpr, "List")?.items?.[1]] : [];
    const [clock, limit] = operation(test, "<", "<=") ?? operation(test, ">", ">=")?.toReversed() ?? between;
    const text = constantOf(fieldsOf(limit, "TypeCast")?.arg ?? limit);
    const instant = typeof text === "string" && /\d{4}/.test(text) ? await instantOf(text) : Number.NaN;
    if (Number.isNaN(instant)) continue;
    const days = Math.ceil((Date.now() - instant) / DAY);
    const age =
      days > 0
        ? `Today it amounts to an age of ${days} days. To have it move on, replace that test with a clock on ${columnOf(clock) ?? "that value"} and maxAge: ${days}d.`
        : "It is in the future, so until then a row passes that test as soon as it is written.";
    notes.push(`The cut-off '${text}' is a fixed date, and stays so in the condition. ${age}`);
  }
  return notes;
}
