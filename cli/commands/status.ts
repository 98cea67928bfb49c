import type { Command } from "commander";
import { needsPerson } from "../../engine/reports/diagnosis/problem.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";
import { statusAsText } from "../status/asText.ts";
import { readStatus } from "../status/read.ts";

export function addStatus(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("status")))
    .description("Show stores, problems, policies, maps, holds, minimums, open erasures, lag and the forecast")
    .addOption(namespaceOption("one namespace. Default: all"))
    .option("--check", "exit with 1 if anything needs a person")
    .action((options: InstallationOptions & OutputOptions & { namespace?: string; check?: boolean }) =>
      withEngine(options, async (engine) => {
        const status = await readStatus(engine, options.namespace);
        print(options, status, statusAsText);
        if (status.stores.some(({ error }) => error) || (options.check && status.problems.some(needsPerson)))
          process.exitCode = 1;
      }),
    );
}
