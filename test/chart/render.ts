import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse, parseAllDocuments, stringify } from "yaml";
import { ROOT } from "../support/processes.ts";

export const CHART = join(ROOT, "charts/lapse");
export const EVERYTHING = parse(readFileSync(join(import.meta.dirname, "everything.values.yaml"), "utf8"));

export function render(values: object) {
  const args = ["template", "lapse", CHART, "--namespace", "lapse-system", "--values", "-"];
  const text = execFileSync("helm", args, { input: stringify(values), encoding: "utf8", stdio: "pipe" });
  return parseAllDocuments(text).flatMap((document) => document.toJS() ?? []);
}

export function alertRules(): { alert: string; expr: string }[] {
  const { groups } = parse(readFileSync(join(CHART, "files/alerts.yaml"), "utf8"));
  return groups.flatMap((group) => group.rules);
}

export function dashboardQueries(): string[] {
  const { panels } = JSON.parse(readFileSync(join(CHART, "files/dashboard.json"), "utf8"));
  return panels.flatMap((panel) => panel.targets ?? []).map((target) => target.expr);
}
