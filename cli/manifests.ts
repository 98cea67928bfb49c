import { Document, isScalar, visit } from "yaml";
import { type FileProblem, readPiped } from "../engine/runtime/yamlFile.ts";
import {
  type ManifestFile,
  manifestFilesIn,
  readManifestFile,
  repeatedManifests,
} from "../operator/folder/manifestFiles.ts";
import type { Manifest } from "../operator/runtime/api.ts";
import { kindNamed } from "../operator/runtime/kinds.ts";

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
  for (const read of files.values()) {
    for (const manifest of read.manifests) {
      const found = (await kindNamed(manifest.kind).lint?.(manifest.spec)) ?? [];
      read.problems.push(...found.map(manifest.locate));
      if (found.length > 0) read.manifests = read.manifests.filter((each) => each !== manifest);
    }
  }
  return {
    manifests: [...files].flatMap(([file, { manifests }]) => manifests.map((manifest) => ({ ...manifest, file }))),
    problems: [...problems, ...[...files.values()].flatMap((file) => file.problems), ...repeatedManifests(files)],
  };
}

/** A manifest as kubectl reads YAML, with its short lists on one line. */
export function asManifestText(manifest: object): string[] {
  const document = new Document(manifest, { version: "1.1" });
  visit(document, {
    Seq(_key, list): void {
      list.flow = list.items.length <= 8 && list.items.every(isScalar);
    },
  });
  return document.toString({ flowCollectionPadding: false, directives: false, lineWidth: 0 }).trimEnd().split("\n");
}
