import { Document, isMap, isScalar, visit } from "yaml";
import { API_VERSION } from "../../engine/rules/resource.ts";
import type { MapDraft } from "../../engine/sources/table/authoring/suggestMap.ts";
import { type OutputOptions, print, printable } from "../output.ts";

export function showMap(
  options: OutputOptions & { namespace: string; store: string },
  { spec, notes, statements }: MapDraft,
): void {
  const { namespace, store } = options;
  const manifest = {
    apiVersion: API_VERSION,
    kind: "DataMap",
    metadata: { name: store, namespace },
    spec: { ...(store !== "default" && { store }), ...spec },
  };
  print(options, { manifest, notes, statements }, () => {
    const document = new Document(manifest, { version: "1.1" });
    visit(document, {
      Pair(_key, { key, value }, path): void {
        if (!isScalar(key)) return;
        const isEntry = path.at(-1) === document.getIn(["spec", "tables"]);
        if (isEntry) key.commentBefore = notes[String(key.value)]?.map((note) => ` ${printable(note)}`).join("\n");
        const isShort = isEntry
          ? isMap(value) && value.has("personal")
          : ["belongsTo", "identifiers"].includes(String(key.value));
        if (isShort) Object.assign(value as object, { flow: true });
      },
    });
    const comments = [
      "A draft. An erasure does what `erase` says, so read every entry, and check each table that is said not to be personal.",
      ...(statements.length > 0 ? ["As the tables' owner, run:"] : []),
      ...statements.map((statement) => `  ${statement}`),
    ];
    return [
      ...comments.map((line) => `# ${line}`),
      ...document.toString({ directives: false, lineWidth: 0 }).trimEnd().split("\n"),
    ];
  });
}
