// Prints the table in docs/scaling.md and draws its plot.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../support/processes.ts";
import { DAY_SECONDS, dayOfDeletes } from "./day.ts";
import { compare } from "./simulation.ts";

const seed = Number(process.env.SEED ?? 1);
const STRATEGIES = [
  ["fixed", "Fixed at the peak", "#6e7781"],
  ["queueDepth", "Queue depth", "#d95f02"],
  ["forecast", "Forecast (Lapse)", "#0969da"],
] as const;
const ROWS = [STRATEGIES[2], STRATEGIES[1], ["eagerQueueDepth", "Queue depth, eager"], STRATEGIES[0]] as const;
const [LEFT, WIDTH, HEIGHT, STEP] = [70, 800, 150, 120];

function panel(top: number, title: string, series: [color: string, values: number[]][]) {
  const peaks = series.map(([color, values]) => ({
    color,
    values: Array.from({ length: DAY_SECONDS / STEP }, (_, at) =>
      Math.max(...values.slice(at * STEP, (at + 1) * STEP)),
    ),
  }));
  const most = Math.max(...peaks.flatMap(({ values }) => values));
  const unit = 10 ** Math.floor(Math.log10(most));
  const ceiling = Math.ceil(most / unit) * unit;
  const y = (value: number) => (top + HEIGHT * (1 - value / ceiling)).toFixed(1);
  const grid = [0, ceiling / 2, ceiling].map(
    (value) =>
      `<path d="M${LEFT} ${y(value)}h${WIDTH}" stroke="#d0d7de"/><text x="${LEFT - 8}" y="${y(value)}" dy="4" text-anchor="end">${value.toLocaleString("en")}</text>`,
  );
  const lines = peaks.map(({ color, values }) => {
    const points = values.map((value, at) => `${(LEFT + (WIDTH * at) / values.length).toFixed(1)},${y(value)}`);
    return `<polyline fill="none" stroke="${color}" stroke-width="1.5" points="${points.join(" ")}"/>`;
  });
  return [`<text x="${LEFT}" y="${top - 12}" font-weight="bold">${title}</text>`, ...grid, ...lines];
}

function plot(due: number[], runs: ReturnType<typeof compare>) {
  const series = (field: "replicas" | "lag"): [string, number[]][] =>
    STRATEGIES.map(([key, , color]) => [color, runs[key].timeline.map((second) => second[field])]);
  return [
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 630" font-family="sans-serif" font-size="13">',
    '<rect width="900" height="630" fill="#fff"/>',
    ...panel(35, "Deletes due each second", [["#24292f", due]]),
    ...panel(235, "Workers", series("replicas")),
    ...panel(435, "Lag of the oldest record, in seconds", series("lag")),
    ...STRATEGIES.map(([, name, color], at) => `<text x="${440 + at * 150}" y="223" fill="${color}">— ${name}</text>`),
    ...[0, 6, 12, 18, 24].map(
      (h) => `<text x="${LEFT + (WIDTH * h) / 24}" y="608" text-anchor="middle">${h}:00</text>`,
    ),
    "</svg>\n",
  ].join("\n");
}

console.log("| Day | Fleet | p99 lag | Worst lag | Worker-hours | Of fixed |\n| --- | --- | --: | --: | --: | --: |");
for (const storms of [6, 0]) {
  const due = dayOfDeletes(seed, storms);
  const runs = compare(due, seed);
  for (const [key, name] of ROWS) {
    const { p99, worst, workerHours } = runs[key];
    const share = Math.round((100 * workerHours) / runs.fixed.workerHours);
    console.log(
      `| ${storms || "No"} storms | ${name} | ${p99} s | ${worst} s | ${Math.round(workerHours)} | ${share}% |`,
    );
  }
  if (storms > 0) writeFileSync(join(ROOT, "docs/scaling.svg"), plot(due, runs));
}
