import { type Command, Option } from "commander";
import { durationArgument, portArgument } from "../arguments.ts";
import { withInstallationOptions } from "../installation.ts";
import { namespaceOption, withOutputOption } from "../output.ts";
import type { RunOptions } from "../run/run.ts";

export function addRun(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("run")))
    .description("Enforce a folder of manifests in production, without Kubernetes. Several instances may run")
    .requiredOption("-f, --filename <folder>", "the manifests to follow: a folder or a file")
    .addOption(namespaceOption("for resources that name none").default("default"))
    .addOption(
      new Option("--port <number>", "for /readyz, /metrics and the API. Default: the setting api.port, or 8080")
        .argParser(portArgument)
        .conflicts("once"),
    )
    .option("--once", "destroy what is due, print a summary, and exit: 0 if all was done, and nothing needs a person")
    .option("--max-duration <duration>", "with --once, stop after this long. The next run goes on", durationArgument)
    .option("--metrics-file <file>", "with --once, write Prometheus text here, however the run ends")
    .action(async (options: RunOptions) => (await import("../run/run.ts")).run(options));
}
