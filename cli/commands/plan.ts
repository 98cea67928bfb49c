import type { Command } from "commander";
import { Refusal } from "../../engine/rules/refusal.ts";
import { keyOf } from "../../engine/rules/resource.ts";
import { formatProblem } from "../../engine/runtime/yamlFile.ts";
import { kindsInWords } from "../../operator/runtime/kinds.ts";
import { plan } from "../../operator/runtime/planner.ts";
import { warnOfHosts } from "../hostWarnings.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { readManifests } from "../manifests.ts";
import { namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";

export function addPlan(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("plan")))
    .description("Say what a policy, a hold, a minimum, an erasure or a release would do, before it is applied")
    .requiredOption("-f, --filename <file...>", "manifest files, folders of them, or - for standard input")
    .addOption(namespaceOption("for resources that name none").default("default"))
    .action(async (options: InstallationOptions & OutputOptions & { filename: string[]; namespace: string }) => {
      const { manifests, problems } = await readManifests(options.filename, options.namespace);
      if (problems.length > 0) throw new Refusal("invalid", problems.map(formatProblem).join("\n"));
      if (manifests.length === 0) throw new Refusal("invalid", `There is no ${kindsInWords()} in that.`);
      return withEngine(options, async (engine) => {
        const plans = await plan(engine, manifests);
        const results = plans.map(({ manifest: { namespace, name, kind }, result }) => ({
          namespace,
          name,
          kind,
          ...result,
        }));
        print(options, results, () =>
          plans.flatMap(({ manifest, lines }) => [
            `${manifest.kind} ${keyOf(manifest)}`,
            ...lines.map((line) => `  ${line}`),
          ]),
        );
        if ((await warnOfHosts(engine)) || results.some(({ outcome }) => outcome === "refused")) process.exitCode = 1;
      });
    });
}
