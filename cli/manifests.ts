import type { Manifest } from "../engine/rules/manifest.ts";
import {
  type ManifestFile,
  manifestFilesIn,
  readManifestFile,
  repeatedManifests,
} from "../engine/runtime/manifestFiles.ts";
import type { FileProblem } from "../engine/runtime/yamlFile.ts";

export interface ReadManifests {
  manifests: (Manifest & { file: string })[];
  problems: FileProblem[];
}

/** Reads the files and folders that someone named. A path that cannot be read is a problem like any other. */
export function readManifests(paths: readonly string[], defaultNamespace: string): ReadManifests {
  const files = new Map<string, ManifestFile>();
  const problems: FileProblem[] = [];
  for (const path of paths) {
    try {
      for (const file of manifestFilesIn(path)) files.set(file, readManifestFile(file, defaultNamespace));
    } catch (error) {
      problems.push({ file: path, line: 1, message: `It cannot be read: ${(error as Error).message}` });
    }
  }
  return {
    manifests: [...files].flatMap(([file, { manifests }]) => manifests.map((manifest) => ({ ...manifest, file }))),
    problems: [...problems, ...[...files.values()].flatMap((file) => file.problems), ...repeatedManifests(files)],
  };
}
