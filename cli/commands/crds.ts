import type { Command } from "commander";
import { stringify } from "yaml";
import { KINDS } from "../../operator/runtime/kinds.ts";

export function addCrds(program: Command): void {
  program
    .command("crds")
    .description("Print this release's CustomResourceDefinitions")
    .option("--apply", "install or upgrade them in the cluster instead")
    .action(async (options: { apply?: boolean }) => {
      const { crdOf } = await import("../../operator/kubernetes/crds.ts");
      if (!options.apply) {
        const format = { version: "1.1", aliasDuplicateObjects: false } as const;
        return console.log(KINDS.map((kind) => stringify(crdOf(kind), format)).join("---\n"));
      }
      const { loadKubeConfig } = await import("../kubeConfig.ts");
      const { applyCrd } = await import("../../operator/kubernetes/applyCrds.ts");
      for (const kind of KINDS) console.log(await applyCrd(loadKubeConfig(), kind));
    });
}
