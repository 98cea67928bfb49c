// A restore or a failover makes a store forget its latest uploads. Their files may be all that there is of some rows,
// and no hold, erasure or deadline reaches a file until the store lists it again.

import { appendEntry } from "../../../../audit/entries.sql.ts";
import { keyringFor } from "../../../../db/installation.ts";
import type { Snapshot, Store } from "../../../../db/store.ts";
import type { Engine } from "../../../../expiry/engine.ts";
import type { Policy } from "../../../../rules/rules.ts";
import { orAfter, tryEach } from "../../../../runtime/loop.ts";
import { copiesWithoutKeys } from "../undo/copy.ts";
import { withOnly } from "../undo/format.ts";
import {
  addBundle,
  type Bundle,
  dropCopies,
  forgetBundle,
  knownBundles,
  lockBundle,
  nextSequence,
  retireBundle,
} from "./bundles.sql.ts";
import type { Check } from "./checks.sql.ts";
import { notElsewhere } from "./elsewhere.ts";
import { ATTEMPT, filesOf, folderOf, ownBundleOf, readBundle, readManifest } from "./files.ts";
import { lostCopies } from "./lostCopies.ts";
import { recall } from "./recall.ts";
import { indexOf } from "./search.ts";

/** Compares a policy's folder with the store's list. False if time ran out first. */
export async function adoptFiles(engine: Engine, store: Store, check: Check, stopping: AbortSignal): Promise<boolean> {
  const snapshot = await store.snapshot(check.namespace);
  const { policies, templates } = snapshot.rules;
  const whole = policies.get(check.policyId) ?? templates.get(check.policyId);
  // Any file that the store lists in a target which has left the settings fails by itself.
  if (!whole || !engine.settings.archiveTargets[check.archive]) return true;
  const [keyring, inTime] = [keyringFor(engine, snapshot), orAfter(stopping, ATTEMPT / 2)];
  const keys = await Array.fromAsync((await filesOf(engine, check)).list(folderOf(whole)));
  const found = Map.groupBy(keys, (key) => ownBundleOf(keyring, store, key) ?? "");
  found.delete("");
  // A bundle is known from before its first file is written, so the list is read second.
  for (const id of await knownBundles(store.database, [...found.keys()])) found.delete(id);
  let isCutShort = false;
  await tryEach(found, ([id, own]) => {
    isCutShort = inTime.aborted;
    return isCutShort ? undefined : adopt(engine, snapshot, check, { id, keys: own }, orAfter(stopping, ATTEMPT));
  });
  return !isCutShort;
}

async function adopt(
  engine: Engine,
  snapshot: Snapshot,
  check: Check,
  { id, keys }: { id: string; keys: readonly string[] },
  signal: AbortSignal,
): Promise<void> {
  const { store, rules, now } = snapshot;
  const { namespace, archive } = check;
  const manifest = await readManifest(engine, { id, archive }, keys, signal);
  const policy = rules.policies
    .values()
    .find((each) => (each.templateId ?? each.id) === check.policyId && (!manifest || each.schema === manifest.schema));
  if (!policy) return;
  const keyring = keyringFor(engine, snapshot);
  const blank: Omit<Bundle, "serial"> = {
    id,
    policyId: policy.id,
    namespace,
    archive,
    state: "retired",
    sequence: await nextSequence(store.database),
    destroyedAt: now,
    neededUntil: now,
    records: 0,
    files: keys.map((key) => ({ key })),
    shape: { tables: [] },
    keyringId: keyring.id,
    attempts: 0,
    failure: null,
    failingSince: null,
  };
  // The manifest is written last and removed first. Files that have none were never listed, or had been replaced.
  if (!manifest) return void (await addBundle(store.database, { bundle: blank, hashes: [], checkAt: -Infinity }, 0));

  const bundle = { ...blank, ...manifest.bundle };
  await listAgain(engine, snapshot, { policy, bundle, copies: manifest.copies, since: check.lastCheckedAt }, signal);
}

/** Lists an upload that the store has as unfinished, if its files are all that is left of some copy. False otherwise. */
export async function adoptUpload(engine: Engine, store: Store, upload: Bundle, signal: AbortSignal): Promise<boolean> {
  const snapshot = await store.snapshot(upload.namespace);
  const policy = snapshot.rules.policies.get(upload.policyId);
  const lost = await lostCopies(engine, snapshot, upload.policyId);
  if (!policy || lost.length === 0) return false;
  const keys = upload.files.map(({ key }) => key);
  const manifest = await readManifest(engine, upload, keys, signal);
  if (!manifest || !lost.some(({ id }) => manifest.copies.includes(id))) return false;
  const bundle = { ...upload, ...manifest.bundle };
  await listAgain(engine, snapshot, { policy, bundle, copies: manifest.copies, since: upload.destroyedAt }, signal);
  return true;
}

interface Forgotten {
  policy: Policy;
  /** In the state `uploading` if the store still has it so. */
  bundle: Omit<Bundle, "serial">;
  /** The ids of the copies that its rows came from. */
  copies: readonly string[];
  /** The store has forgotten nothing before this. */
  since: number;
}

async function listAgain(engine: Engine, snapshot: Snapshot, forgotten: Forgotten, signal: AbortSignal): Promise<void> {
  const { store } = snapshot;
  const { policy, bundle: found, copies, since } = forgotten;
  const bundle = { ...found, state: "listed", attempts: 0, failure: null, failingSince: null } as const;
  const content = await readBundle(engine, bundle, signal);
  const left = await notElsewhere(engine, snapshot, bundle, content, since);
  const hashes = indexOf(keyringFor(engine, snapshot), content);
  await store.behindFence(policy.namespace, async (fenced) => {
    const [{ tx }, sealing] = [fenced, { ...fenced, engine, policy }];
    if (found.state === "uploading") {
      if (!(await lockBundle(tx, found))) return;
      await forgetBundle(tx, found);
    }
    if (!(await addBundle(tx, { bundle, hashes, checkAt: -Infinity }, 0))) return;
    // The store has forgotten that these ended. Their keys have gone since, and their rows are in the files.
    await dropCopies(tx, await copiesWithoutKeys(sealing, copies));
    if (left.length === 0) return retireBundle(tx, bundle, store.settings.maxReplicaLag);
    if (left.length < content.records.length) await recall(sealing, bundle, withOnly(content, left));
    const detail = { policy: policy.name, event: "found", target: bundle.archive, records: left.length };
    await appendEntry(tx, { at: fenced.now, namespace: policy.namespace, kind: "archive", detail });
  });
}
