import { canonicalJson } from "../../../../crypto/hashes.ts";
import { keyringFor } from "../../../../db/installation.ts";
import type { Fenced, Store } from "../../../../db/store.ts";
import type { Engine } from "../../../../expiry/engine.ts";
import { writeTombstone } from "../../../../expiry/tombstones.sql.ts";
import { MINUTE } from "../../../../rules/duration.ts";
import { isOpenTo } from "../../../../runtime/settings.ts";
import { openCopy, postponeCheck, SHRED_COPY, UNREADABLE } from "../undo/copy.ts";
import type { Content } from "../undo/format.ts";
import {
  addBundle,
  type Bundle,
  forgetBundle,
  listBundle,
  lockBundle,
  type ReadyCopy,
  readyCopies,
  takeCopies,
  type Upload,
} from "./bundles.sql.ts";
import { ATTEMPT, bundleId, type Gathered, nameFiles, removeFiles, upload } from "./files.ts";
import { indexOf } from "./search.ts";

/** How much of a policy's copies goes into one bundle. It bounds the memory of an upload, and of a rewrite. */
export const BUNDLE_BYTES = 8 * 1024 * 1024;
/** An attempt is cut off well before its lease ends, so that none still writes when another removes its files. */
export const LEASE = 1.5 * ATTEMPT;

/**
 * Notes a new bundle for a policy's first copies, before any of it is sent, so that its files can always be found and removed.
 * It takes the place of a `failed` one, whose files have been removed.
 */
export function gather(
  engine: Engine,
  store: Store,
  { namespace, policyId }: Pick<Bundle, "namespace" | "policyId">,
  failed?: Bundle,
): Promise<Gathered | undefined> {
  // Behind the fence, so that an erasure which comes later finds the bundle when it looks.
  return store.behindFence(namespace, async (fenced) => {
    const { tx, rules } = fenced;
    if (failed) await forgetBundle(tx, failed);
    const { copies, content } = await openAlike(engine, fenced, await readyCopies(tx, policyId, BUNDLE_BYTES));
    const [policy, last] = [rules.policies.get(policyId), copies.at(-1)];
    if (!policy || !last || !content) return undefined;
    // A restore has emptied them.
    if (content.records.length === 0) return void (await endCopies(fenced, copies));
    const keyring = keyringFor(engine, fenced);
    const id = bundleId(keyring, store);
    const latest = (time: "destroyedAt" | "neededUntil" | "checkAt"): number =>
      Math.max(...copies.map((copy) => copy[time]));
    const bundle: Upload["bundle"] = {
      id,
      policyId,
      namespace,
      archive: last.archive ?? "",
      state: "uploading",
      // A restore goes from the newest down. It may have passed the last of these copies, and not the first.
      sequence: copies[0]?.sequence ?? null,
      destroyedAt: latest("destroyedAt"),
      neededUntil: latest("neededUntil"),
      records: content.records.length,
      files: nameFiles(policy, id, content),
      shape: { session: content.session, tables: content.tables },
      keyringId: keyring.id,
      attempts: failed?.attempts ?? 1,
      failure: failed?.failure ?? null,
      failingSince: failed?.failingSince ?? null,
    };
    const noted = { bundle, hashes: indexOf(keyring, content), checkAt: latest("checkAt"), left: last.left };
    return (await addBundle(tx, noted, LEASE)) ? { policy, bundle, copies, content } : undefined;
  });
}

/** The first copy, and those after it that can share its files and its deadline. */
async function openAlike(
  engine: Engine,
  fenced: Fenced,
  ready: readonly ReadyCopy[],
): Promise<{ copies: ReadyCopy[]; content: Content | undefined }> {
  const [first] = ready;
  const span = Math.max(MINUTE, engine.settings.archiveTargets[first?.archive ?? ""]?.gatherFor ?? 0);
  const isPlain = ({ replaces, left, checkAt, neededUntil }: ReadyCopy): boolean =>
    !replaces && !left && checkAt === neededUntil;
  const isNear = (copy: ReadyCopy, other: ReadyCopy): boolean =>
    copy.archive === other.archive &&
    Math.abs(copy.destroyedAt - other.destroyedAt) <= span &&
    Math.abs(copy.neededUntil - other.neededUntil) <= span;
  const [copies, contents]: [ReadyCopy[], Content[]] = [[], []];
  const shapeOf = ({ session, tables }: Content): string => canonicalJson([session, tables]);
  for (const copy of ready) {
    if (first && copy !== first && !(isPlain(first) && isPlain(copy) && isNear(first, copy))) break;
    const content = await openCopy({ ...fenced, engine }, copy);
    if (!content) await postponeCheck(fenced.tx, copy.id, copy.checkAt, UNREADABLE);
    if (!content || shapeOf(content) !== shapeOf(contents[0] ?? content)) break;
    copies.push(copy);
    contents.push(content);
  }
  return { copies, content: contents[0] && { ...contents[0], records: contents.flatMap(({ records }) => records) } };
}

/** Uploads a bundle, and then lists it in the transaction that ends its copies. */
export async function sendBundle(engine: Engine, store: Store, gathered: Gathered, signal: AbortSignal): Promise<void> {
  const { policy, bundle, copies } = gathered;
  if (!isOpenTo(engine.settings.archiveTargets[bundle.archive] ?? {}, policy.namespace))
    throw new Error("It is no longer open to the namespace");
  const files = await upload(engine, gathered, signal);
  const isListed = await store.behindFence(policy.namespace, async (fenced) => {
    if (!(await lockBundle(fenced.tx, bundle)) || !(await endCopies(fenced, copies))) return false;
    await listBundle(fenced.tx, bundle.id, files);
    return true;
  });
  // A copy has been judged or restored meanwhile, so the files have rows that they should not.
  if (isListed) return;
  await removeFiles(engine, bundle, signal);
  await forgetBundle(store.database, bundle);
}

/** It destroys no row. The keys go only once the replicas have this too: a failover may bring the copies back. */
async function endCopies({ tx, store, now }: Fenced, copies: readonly ReadyCopy[]): Promise<boolean> {
  if (!(await takeCopies(tx, copies))) return false;
  const [items, owedSince] = [copies.map(({ id }) => id), now + store.settings.maxReplicaLag];
  const shred = { kind: SHRED_COPY, stage: "destroy", conditional: false, items, owedSince } as const;
  await writeTombstone(tx, copies[0]?.policyId ?? 0, shred, owedSince);
  return true;
}
