import type { PolicyView } from "../engine/reports/views/policies.ts";
import type { Views } from "../engine/reports/views/shape.ts";
import { sumOf } from "../engine/rules/count.ts";
import { HOUR } from "../engine/rules/duration.ts";
import { formatInstant } from "../engine/rules/instant.ts";
import { date, number, plural, span } from "./format.ts";
import { type Html, html } from "./html.ts";
import { card, note, table } from "./parts.ts";

/** What assets/draw.js hands to Chart.js. */
interface Chart {
  type: "bar" | "line";
  unit: "records" | "seconds";
  /** What the labels are. */
  axis: string;
  labels: string[];
  series: { name: string; values: (number | null)[] }[];
}

/** A canvas says nothing to a screen reader, or without scripts, so the same figures follow as a table. */
function chart(title: string, summary: string, whenEmpty: string, data: Chart): Html {
  const { labels, series, unit, axis } = data;
  const filled = [...labels.keys()].filter((index) => series.some(({ values }) => values[index]));
  if (filled.length === 0) return card(title, note(whenEmpty));
  const format = unit === "seconds" ? span : number;
  const columns = series.map(({ name, values }) => ({
    heading: name,
    cell: (index: number): string => format(values[index] ?? 0),
    isNumber: true,
  }));
  return card(
    title,
    note(summary),
    html`<div class="chart"><canvas role="img" aria-label="${title}. ${summary}" data-chart="${JSON.stringify(data)}"></canvas></div>
<details><summary>Show the figures</summary>${table(filled, [{ heading: axis, cell: (index) => labels[index] }, ...columns], "")}</details>`,
  );
}

function dayLabels({ days }: Views): string[] {
  return days.map((day) => (days.length > 365 ? date(day) : date(day).slice(0, -5)));
}

export function destroyedChart(views: Views, policies: readonly PolicyView[]): Html {
  const byDay = Map.groupBy(
    policies.flatMap(({ days }) => days),
    ({ day }) => day,
  );
  const daily = (field: "records" | "archived"): number[] =>
    views.days.map((day) => sumOf(byDay.get(day) ?? [], (each) => each[field]));
  const [destroyed, archived] = [daily("records"), daily("archived")];
  const period = `the last ${plural(views.days.length, "day")}`;
  const [total, moved] = [plural(sumOf(destroyed, Number), "record"), sumOf(archived, Number)];
  const both = [
    { name: "Destroyed", values: destroyed },
    { name: "Archived", values: archived },
  ];
  return chart(
    moved > 0 ? "Destroyed and archived each day" : "Destroyed each day",
    moved > 0 ? `${total} destroyed and ${number(moved)} archived in ${period}.` : `${total} in ${period}.`,
    `Nothing was destroyed in ${period}.`,
    {
      type: "bar",
      unit: "records",
      axis: "Day",
      labels: dayLabels(views),
      series: moved > 0 ? both : [{ name: "Records", values: destroyed }],
    },
  );
}

export function forecastChart({ generatedAt }: Views, policies: readonly PolicyView[]): Html {
  const hours = Array.from({ length: 24 }, (_, hour) => hour);
  const values = hours.map((hour) => policies.reduce((sum, { forecast }) => sum + (forecast[hour] ?? 0), 0));
  const total = values.reduce((sum, records) => sum + records, 0);
  const labels = hours.map((hour) => formatInstant(Date.parse(generatedAt) + hour * HOUR).slice(11, 16));
  return chart("Due in the next 24 hours", `About ${plural(total, "record")}. Times are UTC.`, "Nothing falls due.", {
    type: "bar",
    unit: "records",
    axis: "The hour from",
    labels,
    series: [{ name: "Records", values }],
  });
}

export function lagChart(views: Views, { days }: PolicyView): Html {
  const byDay = new Map(days.map((each) => [each.day, each]));
  const worst = Math.max(0, ...days.map(({ maxLagSeconds }) => maxLagSeconds ?? 0));
  const summary = `From deadline to gone. The longest was ${span(worst)}, and the objective is ${span(views.lagObjectiveSeconds)}.`;
  return chart("Lag", summary, "There is no lag to show until something has been destroyed.", {
    type: "line",
    unit: "seconds",
    axis: "Day",
    labels: dayLabels(views),
    series: [
      { name: "Mean", values: views.days.map((day) => byDay.get(day)?.meanLagSeconds ?? null) },
      { name: "Longest", values: views.days.map((day) => byDay.get(day)?.maxLagSeconds ?? null) },
    ],
  });
}
