import type { Command } from "commander";
import { approvalDigest } from "../../engine/crypto/hashes.ts";
import { SUBJECT_KINDS, scopeOf } from "../../engine/rules/hold.ts";
import { minimumInWords } from "../../engine/rules/minimum.ts";
import { agesInWords, sourceOf } from "../../engine/rules/policy.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { formatProblem } from "../../engine/runtime/yamlFile.ts";
import type { Manifest } from "../../operator/runtime/manifest.ts";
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
      const resources = manifests.map((manifest) => ({ file: manifest.file, ...describe(manifest) }));
      print(options, { valid: problems.length === 0, resources, problems }, () => [
        ...resources.map(
          ({ file, kind, namespace, name, summary, digest }) =>
            `${file}: ${kind} ${namespace}/${name}: ${summary}${digest ? `; digest ${digest}` : ""}`,
        ),
        problems.length > 0
          ? `${problems.length} problem${problems.length === 1 ? "" : "s"}.`
          : resources.length > 0
            ? "Valid."
            : "No RetentionPolicy, LegalHold, RetentionMinimum or ErasureRequest found.",
      ]);
      if (options.output === "text") for (const problem of problems) console.error(printable(formatProblem(problem)));
      if (problems.length > 0) process.exitCode = 1;
    });
}

function describe(
  manifest: Manifest,
): Pick<Manifest, "kind" | "namespace" | "name"> & { summary: string; digest?: string } {
  const { kind, namespace, name } = manifest;
  if (manifest.kind === "RetentionPolicy") {
    return {
      kind,
      namespace,
      name,
      summary: `${sourceOf(manifest.spec)}, ${agesInWords(manifest.spec)}`,
      digest: approvalDigest(namespace, name, manifest.written),
    };
  }
  if (manifest.kind === "RetentionMinimum")
    return {
      kind,
      namespace,
      name,
      summary: `${manifest.spec.release ? "releases" : "keeps"} ${minimumInWords(manifest.spec)}`,
    };
  if (manifest.kind === "ErasureRequest") {
    const summary = `${manifest.spec.withdraw ? "withdraws" : "erases"} accounts: ${manifest.spec.subjects.accounts.length}`;
    return { kind, namespace, name, summary, digest: approvalDigest(namespace, name, manifest.written) };
  }
  const scope = scopeOf(manifest.spec);
  const named = SUBJECT_KINDS.filter((subjects) => scope[subjects].length > 0).map(
    (subjects) => `${subjects}: ${scope[subjects].length}`,
  );
  return {
    kind,
    namespace,
    name,
    summary: `${manifest.spec.release ? "releases" : "holds"} ${scope.all ? "everything" : named.join(", ")}`,
  };
}
