import type { Command } from "commander";
import { nameFor } from "../../engine/erasures/certificate.ts";
import { inOneLine } from "../../engine/rules/problems.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { API_VERSION } from "../../engine/rules/resource.ts";
import { checkManifest } from "../../operator/runtime/manifest.ts";
import { asManifestText } from "../manifests.ts";
import { namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";
import { SUBJECT_HELP, subjectsFrom } from "../subjects.ts";

export function addErasureCreate(erasure: Command): void {
  withOutputOption(erasure.command("create"))
    .description("Print an ErasureRequest, with a valid name that no other reference gets. It applies nothing")
    .argument("<reference>", "your name for the request, such as a ticket's number")
    .argument("<subject...>", SUBJECT_HELP)
    .option("--requested-by <name>", "who filed the request")
    .addOption(namespaceOption("the namespace whose records are erased"))
    .action(
      (written: string, given: string[], options: OutputOptions & { namespace?: string; requestedBy?: string }) => {
        const reference = written.trim();
        const subjects = Object.fromEntries(Object.entries(subjectsFrom(given)).filter(([, list]) => list.length > 0));
        const manifest = {
          apiVersion: API_VERSION,
          kind: "ErasureRequest",
          metadata: { name: nameFor(reference), namespace: options.namespace },
          spec: { reference, requestedBy: options.requestedBy, subjects },
        };
        const { problems } = checkManifest(manifest, "default") ?? {};
        if (problems) throw new Refusal("invalid", inOneLine(problems));
        print(options, manifest, asManifestText);
      },
    );
}
