import { spawnSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { stringify } from "yaml";
import { CHART } from "../chart/render.ts";
import { scratchFolder } from "../support/processes.ts";

export function promtool(command: string, content: object) {
  const folder = scratchFolder("alerts");
  const file = join(folder, "input.yaml");
  writeFileSync(file, stringify(content));
  const { status, stdout, stderr, error } = spawnSync("promtool", [command, "rules", file], { encoding: "utf8" });
  rmSync(folder, { recursive: true });
  expect(status, `${error ?? ""}${stdout}${stderr}`).toBe(0);
}

/** A value for every minute: a level, or `+n` for a counter. */
export type Levels = Record<string, number | string>;

/** At each of these minutes, exactly these alerts fire. */
export function expectFiring(
  levels: Levels,
  alertsByMinute: [minute: number, alerts: string[]][],
  rules = join(CHART, "files/alerts.yaml"),
) {
  const input_series = Object.entries(levels).map(([series, level]) => ({
    series,
    values: typeof level === "number" ? `${level}+0x90` : level === "_" ? "_x90" : `0${level}x90`,
  }));
  const promql_expr_test = alertsByMinute.map(([minute, alerts]) => ({
    expr: 'group by (alertname) (ALERTS{alertstate="firing"})',
    eval_time: `${minute}m`,
    exp_samples: alerts.map((alert) => ({ labels: `{alertname="${alert}"}`, value: 1 })),
  }));
  const tests = [{ interval: "1m", input_series, promql_expr_test }];
  promtool("test", { rule_files: [rules], evaluation_interval: "1m", tests });
}
