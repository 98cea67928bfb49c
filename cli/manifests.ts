import type { Manifest } from "../engine/rules/manifest.ts";
import {
  type ManifestFile,
  manifestFilesIn,
  readManifestFile,
  repeatedManifests,
} from "../engine/runtime/manifestFiles.ts";
import { type FileProblem, readPiped } from "../engine/runtime/yamlFile.ts";

export interface ReadManifests {
  manifests: (Manifest & { file: string })[];
  problems: FileProblem[];
}

/** Reads the files and folders that someone named. A path that cannot be read is a problem like any other. */
export async function readManifests(paths: readonly string[], defaultNamespace: string): Promise<ReadManifests> {
  const files = new Map<string, ManifestFile>();
  const problems: FileProblem[] = [];
  const piped = paths.includes("-") ? await readPiped(process.stdin) : undefined;
  for (const path of paths) {
    try {
      for (const file of manifestFilesIn(path))
        files.set(file, readManifestFile(file, defaultNamespace, file === "-" ? piped : undefined));
    } catch (error) {
      problems.push({ file: path, line: 1, message: `It cannot be read: ${(error as Error).message}` });
    }
  }
  return {
    manifests: [...files].flatMap(([file, { manifests }]) => manifests.map((manifest) => ({ ...manifest, file }))),
    problems: [...problems, ...[...files.values()].flatMap((file) => file.problems), ...repeatedManifests(files)],
  };
}
