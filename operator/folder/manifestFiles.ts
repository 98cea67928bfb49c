import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import type { FieldProblem } from "../../engine/rules/problems.ts";
import { type FileProblem, readYamlFile } from "../../engine/runtime/yamlFile.ts";
import type { Manifest } from "../runtime/api.ts";
import { checkManifest } from "../runtime/manifest.ts";

export interface ManifestFile {
  manifests: (Manifest & { line: number; locate(problem: FieldProblem): FileProblem })[];
  problems: FileProblem[];
}

/** The file itself, or the manifest files directly in a folder, as `kubectl apply -f` takes them. */
export function manifestFilesIn(path: string): string[] {
  if (path === "-" || !statSync(path).isDirectory()) return [path];
  const names = readdirSync(path).filter((name) => /^[^.].*\.(ya?ml|json)$/i.test(name));
  return names.sort().map((name) => join(path, name));
}

/** A file's manifests for Lapse. Resources of other API groups are passed over. */
export function readManifestFile(file: string, defaultNamespace: string, piped?: Uint8Array): ManifestFile {
  const { documents, problems } = readYamlFile(file, piped);
  const manifests: ManifestFile["manifests"] = [];
  for (const { value, locate } of documents) {
    const items = (value as { kind?: unknown; items?: unknown }).items;
    const listed = Array.isArray(items)
      ? items.map((item, index) => ({ item, under: ["items", index] }))
      : [{ item: value, under: [] }];
    for (const { item, under } of listed) {
      const checked = checkManifest(item, defaultNamespace, under);
      problems.push(...(checked?.problems ?? []).map(locate));
      if (checked?.value)
        manifests.push({
          ...checked.value,
          line: locate({ path: under, message: "" }).line,
          locate: (problem) => locate({ ...problem, path: [...under, ...problem.path] }),
        });
    }
  }
  return { manifests, problems: problems.sort((first, second) => first.line - second.line) };
}

/** Problems for resources that are defined twice, where the order of files would decide which one counts. */
export function repeatedManifests(files: ReadonlyMap<string, ManifestFile>): FileProblem[] {
  const firstSeen = new Map<string, string>();
  const problems: FileProblem[] = [];
  for (const [file, { manifests }] of files) {
    for (const { kind, namespace, name, line } of manifests) {
      const resource = `${kind} ${namespace}/${name}`;
      const earlier = firstSeen.get(resource);
      if (earlier) problems.push({ file, line, message: `${resource} is already defined at ${earlier}.` });
      else firstSeen.set(resource, `${file}:${line}`);
    }
  }
  return problems;
}
