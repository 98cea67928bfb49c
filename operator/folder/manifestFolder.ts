import { statSync } from "node:fs";
import { keyOf } from "../../engine/rules/resource.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import type { FileProblem } from "../../engine/runtime/yamlFile.ts";
import { KINDS_IN_ORDER } from "../runtime/kinds.ts";
import type { Applied, LocalCluster } from "./localCluster.ts";
import { type ManifestFile, manifestFilesIn, readManifestFile, repeatedManifests } from "./manifestFiles.ts";

/** Follows a folder of manifests into a local cluster. A file with a problem keeps its last good content, as after a refused apply. */
export class ManifestFolder {
  readonly #path: string;
  readonly #namespace: string;
  readonly #files = new Map<string, ManifestFile>();
  #applied = new Map<string, Applied>();
  #problems: FileProblem[] = [];
  #lastSeen = "";
  #lastRead: string | undefined;

  constructor(path: string, defaultNamespace: string) {
    this.#path = path;
    this.#namespace = defaultNamespace;
  }

  /** Reads the files if they have changed, and returns any new problems. Undefined if there was nothing to do. */
  read(): FileProblem[] | undefined {
    try {
      const paths = manifestFilesIn(this.#path);
      const stats = paths.map((path) => statSync(path)).map(({ mtimeMs, ctimeMs, size }) => [mtimeMs, ctimeMs, size]);
      return this.#hasChanged(JSON.stringify([paths, stats])) ? this.#readFiles(paths) : undefined;
    } catch (error) {
      // The system's own message quotes the file, which may be named after a hold.
      const cause = (error as NodeJS.ErrnoException).code ?? causeOf(error);
      const message = `It cannot be listed, or a file in it cannot be read (${cause}). Check its links, permissions and mount.`;
      const isNew = this.#problems[0]?.message !== message;
      this.#lastRead &&= "failed";
      this.#problems = [{ file: this.#path, line: 1, message }];
      return isNew ? this.#problems : undefined;
    }
  }

  /** An editor may be half-way through saving, so a change counts only when two reads in a row see it. */
  #hasChanged(seen: string): boolean {
    const settled = this.#lastRead === undefined || seen === this.#lastSeen;
    this.#lastSeen = seen;
    if (!settled || seen === this.#lastRead) return false;
    this.#lastRead = seen;
    return true;
  }

  #readFiles(paths: readonly string[]): FileProblem[] {
    const problems: FileProblem[] = [];
    for (const path of this.#files.keys()) if (!paths.includes(path)) this.#files.delete(path);
    for (const path of paths) {
      const file = readManifestFile(path, this.#namespace);
      const manifests = file.manifests.map((each) => ({ ...each, fileOwner: `user id ${statSync(path).uid}` }));
      if (file.problems.length === 0) this.#files.set(path, { ...file, manifests });
      problems.push(...file.problems);
    }
    this.#problems = [...problems, ...repeatedManifests(this.#files)];
    return this.#problems;
  }

  /** What was wrong when the files were last read. */
  problems(): readonly FileProblem[] {
    return this.#problems;
  }

  /** Holds first, so that one saved together with a shorter policy is asked for before it. */
  manifests(): Applied[] {
    const manifests = [...this.#files.values()].flatMap((file) => file.manifests);
    return KINDS_IN_ORDER.flatMap(({ name }) => manifests.filter(({ kind }) => kind === name));
  }

  /** `adjust` may change a manifest, or leave it out. */
  applyTo(cluster: LocalCluster, adjust = (manifest: Applied): Applied | undefined => manifest): void {
    if (repeatedManifests(this.#files).length > 0) return;
    const manifests = this.manifests().flatMap((manifest) => adjust(manifest) ?? []);
    const next = new Map(manifests.map((manifest) => [`${manifest.kind}/${keyOf(manifest)}`, manifest]));
    for (const manifest of manifests) cluster.apply(manifest);
    for (const [key, { kind, namespace, name }] of this.#applied)
      if (!next.has(key)) cluster.remove(kind, namespace, name);
    this.#applied = next;
  }
}
