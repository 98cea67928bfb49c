import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { METRICS } from "../../engine/runtime/metricCatalogue.ts";
import { ROOT } from "../support/processes.ts";
import { alertRules, dashboardQueries, EVERYTHING, render } from "./render.ts";

const labelsBySeries = new Map(
  Object.entries(METRICS).map(([name, { type, labels }]) =>
    type === "histogram" ? [`${name}_bucket`, [...labels, "le"]] : [name, [...labels]],
  ),
);

test("every alert and panel asks for metrics that exist, by labels that they have", () => {
  for (const query of [...alertRules().map((rule) => rule.expr), ...dashboardQueries()]) {
    const metrics = query.match(/\blapse_\w+/g) ?? [];
    expect(metrics, query).not.toEqual([]);
    for (const metric of metrics) expect([...labelsBySeries.keys()], query).toContain(metric);
    const known = metrics.flatMap((metric) => labelsBySeries.get(metric));
    const used = [...query.matchAll(/by \(([^)]*)\)|\{(\w+)/g)].flatMap(([, by, match]) => (by ?? match).split(", "));
    expect(known, query).toEqual(expect.arrayContaining(used));
  }
});

test("the runbook has an entry for each alert, and for nothing else", () => {
  const entries = readFileSync(join(ROOT, "docs/runbook.md"), "utf8").match(/(?<=^### )\w+$/gm);
  expect(entries).toEqual(alertRules().map((rule) => rule.alert));
});

test("the PrometheusRule carries the tested alerts, each with a link to its entry", () => {
  const { spec } = render(EVERYTHING).find((object) => object.kind === "PrometheusRule");
  const rules = spec.groups.flatMap((group) => group.rules);
  expect(rules).toMatchObject(alertRules());
  expect(rules[0].annotations.runbook_url).toBe("https://wiki.example.com/lapse#lapseexpirylate");
});
