import { stringify } from "yaml";
import { crdName, crdOf } from "../../operator/kubernetes/crds.ts";
import { KINDS } from "../../operator/runtime/kinds.ts";

/** Helm reads only files inside a chart, so it has a copy. */
export function crdFiles(): Record<string, string> {
  const files = KINDS.flatMap((kind) => {
    const manifest = stringify(crdOf(kind), { version: "1.1", lineWidth: 120, aliasDuplicateObjects: false });
    const text = `# Generated from operator/kinds/ by \`make generate\`.\n${manifest}`;
    return ["crds", "charts/lapse/crds"].map((folder) => [`${folder}/${crdName(kind)}.yaml`, text]);
  });
  return Object.fromEntries(files);
}
