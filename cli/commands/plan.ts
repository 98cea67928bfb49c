import type { Command } from "commander";
import { Refusal } from "../../engine/rules/refusal.ts";
import { APPROVE_ANNOTATION } from "../../engine/rules/resource.ts";
import { formatProblem } from "../../engine/runtime/yamlFile.ts";
import {
  type ErasurePlan,
  type HoldPlan,
  type MinimumPlan,
  type Plan,
  type PolicyPlan,
  plan,
} from "../../operator/runtime/plan.ts";
import { warnOfHosts } from "../hostWarnings.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { readManifests } from "../manifests.ts";
import { count, namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";

export function addPlan(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("plan")))
    .description("Say what a policy, a hold, a minimum, an erasure or a release would do, before it is applied")
    .requiredOption("-f, --filename <file...>", "manifest files, folders of them, or - for standard input")
    .addOption(namespaceOption("for resources that name none").default("default"))
    .action(async (options: InstallationOptions & OutputOptions & { filename: string[]; namespace: string }) => {
      const { manifests, problems } = await readManifests(options.filename, options.namespace);
      if (problems.length > 0) throw new Refusal("invalid", problems.map(formatProblem).join("\n"));
      if (manifests.length === 0)
        throw new Refusal(
          "invalid",
          "There is no RetentionPolicy, LegalHold, RetentionMinimum or ErasureRequest in that.",
        );
      return withEngine(options, async (engine) => {
        const plans = await plan(engine, manifests);
        print(options, plans, () =>
          plans.flatMap((one) => [
            `${one.kind} ${one.namespace}/${one.name}`,
            ...linesOf(one).map((line) => `  ${line}`),
          ]),
        );
        if ((await warnOfHosts(engine)) || plans.some(({ outcome }) => outcome === "refused")) process.exitCode = 1;
      });
    });
}

function linesOf(planned: Plan): string[] {
  if (planned.kind === "RetentionPolicy") return policyLines(planned);
  if (planned.kind === "LegalHold") return holdLines(planned);
  return planned.kind === "RetentionMinimum" ? minimumLines(planned) : erasureLines(planned);
}

function minimumLines({ outcome, keeps, kept, objection }: MinimumPlan): string[] {
  if (outcome === "release")
    return [`It keeps ${keeps}. Its release would leave ${count(kept)} records to their policies.`];
  if (objection) return [`It would not be Active (${objection.reason}): ${objection.message}`];
  return [`It would keep ${keeps}. That is ${count(kept)} records today.`];
}

function erasureLines({ outcome, records, byPolicy, notReached, guard, digest }: ErasurePlan): string[] {
  const ending = {
    erase: "It would take effect. What a legal obligation keeps would go when that ends.",
    dryRun: "It is a dry run, and would erase nothing.",
    awaitingApproval: `It would wait for approval. To approve, set the annotation ${APPROVE_ANNOTATION}: ${digest}`,
    withdraw: "It would be withdrawn.",
    refused: "It would wait: no policy in force has erasure: true.",
  };
  return [
    `It would reach ${count(records)} records.`,
    ...listed(
      "By policy",
      byPolicy.map((each) => `${count(each.records)} under ${each.policy}`),
    ),
    ...listed("These policies have accounts, and have not opted in", notReached),
    ...(guard ? [`${guard}.`] : []),
    ending[outcome],
  ];
}

function howSoon({
  atOnce = 0,
  withinHour = 0,
  withinDay = 0,
}: Partial<Pick<HoldPlan, "atOnce" | "withinHour" | "withinDay">>): string {
  return `${count(atOnce)} at once, ${count(withinHour)} within an hour, ${count(withinDay)} within a day`;
}

function policyLines(planned: PolicyPlan): string[] {
  const { ages, digest, outcome, guard, objection, held = 0, retained = 0, byTable = {}, warnings = [] } = planned;
  if (objection) return [`Ages: ${ages}.`, `It would be refused (${objection.reason}): ${objection.message}`];
  const ending = {
    dryRun: "It is a dry run, and would not be put in force.",
    awaitingApproval: `It would wait for approval. To approve, set the annotation ${APPROVE_ANNOTATION}: ${digest}`,
    inForce: guard ? "It is approved, and would be put in force." : "It would be put in force.",
  };
  return [
    `Ages: ${ages}.`,
    `Records that it makes due, and the version in force does not: ${howSoon(planned)}.`,
    ...listed(
      "Within an hour, by table",
      Object.entries(byTable).map(([table, rows]) => `${count(rows)} in ${table}`),
    ),
    `Holds would save ${count(held)} of those due within an hour.`,
    ...(retained > 0 ? [`Minimums would keep ${count(retained)} more.`] : []),
    ...(guard ? [`That is ${guard}.`] : []),
    ...warnings.map((warning) => `Warning: ${warning}`),
    ending[outcome as keyof typeof ending],
    `Digest: ${digest}`,
  ];
}

function holdLines(planned: HoldPlan): string[] {
  const { outcome, covered, held, unmatched, tablesOutOfReach, tablesPartlyReached } = planned;
  if (outcome === "release") {
    return [
      `It covers ${count(covered)} records. On release, these would be destroyed: ${howSoon(planned)}.`,
      `Other holds would save ${count(held)}.`,
    ];
  }
  return [
    `It would cover ${count(covered)} records, and save these from destruction: ${howSoon(planned)}.`,
    `Other holds already cover ${count(held)}.`,
    ...listed("These subjects match nothing so far", unmatched),
    ...listed("It would not be Complete. These table policies have no column for its subjects", tablesOutOfReach),
    ...listed("These table policies have no column for some of its subjects", tablesPartlyReached),
  ];
}

function listed(lead: string, items: readonly string[]): string[] {
  return items.length > 0 ? [`${lead}: ${items.join(", ")}.`] : [];
}
