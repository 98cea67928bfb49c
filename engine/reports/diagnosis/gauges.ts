import { splitKey } from "../../rules/resource.ts";
import { type Reading, reading } from "../../runtime/metrics.ts";
import { POLICY, type Problem } from "./problem.ts";

/** The diagnosis as a metric. It names policies and namespaces, and no other resource. */
export function problemGauges(problems: readonly Problem[]): Reading[] {
  const series = problems.flatMap(({ cause, reason, severity, subject, stores, policies }) => {
    // Alerts on lateness go to each policy's owner.
    const isPerPolicy = subject.kind === POLICY || cause === "Late";
    const places = isPerPolicy ? policies.map(splitKey) : [{ namespace: subject.namespace ?? "", name: "" }];
    return (stores.length > 0 ? stores : [""]).flatMap((store) =>
      places.map(({ namespace, name }) => ({ store, tenant: namespace, policy: name, cause, reason, severity })),
    );
  });
  const alike = Map.groupBy(series, (labels) => JSON.stringify(labels));
  return [...alike.values()].flatMap(([labels, ...more]) =>
    labels ? reading("lapse_problems", labels, 1 + more.length) : [],
  );
}
