import type { Policy } from "../../../../rules/rules.ts";
import { copyBefore } from "../undo/copy.ts";
import { asRestorable, type NextRestorable, type Restorable, type RestoreRequest } from "../undo/restore.ts";
import { listedBundle, newestBefore, withHashes } from "./bundles.sql.ts";
import { readBundle } from "./files.ts";
import { recall } from "./recall.ts";
import { hashesOf } from "./search.ts";

/** A policy's archived rows, in files or on their way there. What is restored leaves the archive. */
export function inArchive(policy: Policy, { since, record, dryRun }: RestoreRequest): NextRestorable {
  return async (opening, from): Promise<Restorable | undefined> => {
    const { engine, tx } = opening;
    // Rows move between copies and files meanwhile. Where some have gone by the time that they are locked, it looks again.
    for (let before = from; ; ) {
      const next = await newestBefore(tx, policy.id, before, since);
      if (!next) return undefined;
      if (!next.isBundle) {
        const copy = await copyBefore(tx, policy.id, next.sequence + 1, since, !dryRun);
        if (copy?.id === next.id) return asRestorable(opening, copy);
        continue;
      }
      const bundle = await listedBundle(tx, next.id, !dryRun);
      if (!bundle) continue;
      if (record === undefined || (await withHashes(tx, [bundle], hashesOf(engine.keyring(), [record]))).length > 0)
        return {
          head: bundle,
          isFile: true,
          content: await readBundle(engine, bundle),
          trim: (sealing, left) => recall(sealing, bundle, left),
        };
      before = next.sequence;
    }
  };
}
