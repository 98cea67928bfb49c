import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parseAllDocuments } from "yaml";
import { KINDS } from "../../operator/runtime/kinds.ts";
import { ROOT } from "./processes.ts";

/** Every resource in the README, docs/ and examples/, read as kubectl reads YAML. */
export function documentedManifests() {
  return globSync(["README.md", "docs/**/*.md", "examples/**/*.{md,yaml,yml}"], { cwd: ROOT }).flatMap((path) => {
    const text = readFileSync(join(ROOT, path), "utf8");
    const blocks = path.endsWith(".md") ? (text.match(/(?<=```ya?ml\n).*?(?=```)/gs) ?? []) : [text];
    return blocks
      .flatMap((block) => parseAllDocuments(block, { version: "1.1" }))
      .filter((document) => KINDS.some(({ name }) => name === document.toJS()?.kind))
      .map((document) => ({ path, document }));
  });
}
