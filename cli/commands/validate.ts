import type { Command } from "commander";
import { Refusal } from "../../engine/rules/refusal.ts";
import { formatProblem } from "../../engine/runtime/yamlFile.ts";
import { kindNamed, kindsInWords } from "../../operator/runtime/kinds.ts";
import { readManifests } from "../manifests.ts";
import { namespaceOption, type OutputOptions, print, printable, withOutputOption } from "../output.ts";

export function addValidate(program: Command): void {
  withOutputOption(program.command("validate"))
    .description("Check manifests offline, and print each policy's approval digest")
    .argument("[file...]", "manifest files, folders of them, or - for standard input")
    .option("-f, --filename <file...>", "the same, as `plan` and kubectl take them")
    .addOption(namespaceOption("for resources that name none").default("default"))
    .action(async (files: string[], options: OutputOptions & { namespace: string; filename?: string[] }) => {
      const paths = [...files, ...(options.filename ?? [])];
      if (paths.length === 0)
        throw new Refusal("invalid", "Name a file or a folder of manifests, or - for standard input.");
      const { manifests, problems } = await readManifests(paths, options.namespace);
      const resources = manifests.map((manifest) => {
        const { file, kind, namespace, name } = manifest;
        return { file, kind, namespace, name, ...kindNamed(kind).summarise(manifest) };
      });
      print(options, { valid: problems.length === 0, resources, problems }, () => [
        ...resources.map(
          ({ file, kind, namespace, name, summary, digest }) =>
            `${file}: ${kind} ${namespace}/${name}: ${summary}${digest ? `; digest ${digest}` : ""}`,
        ),
        problems.length > 0
          ? `${problems.length} problem${problems.length === 1 ? "" : "s"}.`
          : resources.length > 0
            ? "Valid."
            : `No ${kindsInWords()} found.`,
      ]);
      if (options.output === "text") for (const problem of problems) console.error(printable(formatProblem(problem)));
      if (problems.length > 0) process.exitCode = 1;
    });
}
