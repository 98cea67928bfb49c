import { stringify } from "yaml";
import { crdName, crdOf, KINDS } from "../../operator/kubernetes/crds.ts";

/** Helm reads only files inside a chart, so it has a copy. */
export function crdFiles(): Record<string, string> {
  const files = KINDS.flatMap((kind) => {
    const manifest = stringify(crdOf(kind), { version: "1.1", lineWidth: 120, aliasDuplicateObjects: false });
    const text = `# Generated from engine/rules/ by \`make generate\`.\n${manifest}`;
    return ["crds", "charts/lapse/crds"].map((folder) => [`${folder}/${crdName(kind)}.yaml`, text]);
  });
  return Object.fromEntries(files);
}
