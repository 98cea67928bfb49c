// Rows go from copies into a bundle, and back into a copy when the verdict would end any of them. So only a batch ever
// destroys an archived row, and what it leaves is gathered again.

import { vetoClockAhead } from "../../../../db/installation.ts";
import type { Store } from "../../../../db/store.ts";
import type { Engine, Tending } from "../../../../expiry/engine.ts";
import { judge } from "../../../../expiry/judge.ts";
import { earliest } from "../../../../expiry/purges.ts";
import { MINUTE, SECOND } from "../../../../rules/duration.ts";
import { causeOf } from "../../../../runtime/log.ts";
import { delay, orAfter } from "../../../../runtime/loop.ts";
import { type Content, withOnly } from "../undo/format.ts";
import { leftOf } from "../undo/place.ts";
import { recordsIn } from "../undo/records.ts";
import { adoptFiles, adoptUpload } from "./adopt.ts";
import {
  type Bundle,
  endLease,
  forgetBundle,
  leaseBundle,
  lockBundle,
  noteFailure,
  policyToGather,
  postponeBundle,
  untilNextRemoval,
} from "./bundles.sql.ts";
import { endCheck, leaseCheck, putOffCheck } from "./checks.sql.ts";
import { ATTEMPT, readBundle, removeFiles } from "./files.ts";
import { BUNDLE_BYTES, gather, LEASE, sendBundle } from "./gather.ts";
import { underLaterRules } from "./laterRules.ts";
import { recall } from "./recall.ts";

const LONGEST_WAIT = 5 * MINUTE;

/** Checks one folder, works on one bundle that is due, and uploads one. True if it found any of those. */
export async function tendArchives(
  engine: Engine,
  store: Store,
  { isLast, signal: stopping }: Tending,
): Promise<boolean> {
  async function attempt(
    bundle: Pick<Bundle, "id" | "attempts" | "archive">,
    work: () => Promise<unknown>,
  ): Promise<void> {
    await work().catch(async (err) => {
      if (stopping.aborted) return endLease(store.database, bundle);
      await noteFailure(store.database, bundle, inWords(err), retryDelay(bundle));
      engine.log.warn({ store: store.name, target: bundle.archive, err }, "work on an archive failed");
    });
  }
  async function uploadNext(policy: Pick<Bundle, "namespace" | "policyId">, failed?: Bundle): Promise<void> {
    const signal = orAfter(stopping, ATTEMPT);
    const gathered = await gather(engine, store, policy, failed);
    if (gathered) await attempt(gathered.bundle, () => sendBundle(engine, store, gathered, signal));
  }

  const hasChecked = await checkNext(engine, store, stopping);
  const due = await leaseBundle(store.database, LEASE);
  if (due)
    await attempt(due, async () => {
      const signal = orAfter(stopping, ATTEMPT);
      if (due.state === "listed") return judgeBundle(engine, store, due, await readBundle(engine, due, signal));
      if (due.state === "uploading" && (await adoptUpload(engine, store, due, signal))) return;
      await removeFiles(engine, due, signal);
      return due.state === "uploading" ? uploadNext(due, due) : forgetBundle(store.database, due);
    });
  const waiting = stopping.aborted
    ? undefined
    : await policyToGather(store.database, isLast ? {} : enoughToGather(engine));
  if (waiting) await uploadNext(waiting);
  return hasChecked || Boolean(due ?? waiting) || (isLast && waitForRemoval(store, stopping));
}

/** The next run may be a day away, which is too long for files whose rows have receipts. True if it waited. */
async function waitForRemoval({ database }: Store, stopping: AbortSignal): Promise<boolean> {
  const wait = await untilNextRemoval(database);
  if (wait === null || wait > LONGEST_WAIT) return false;
  await delay(Math.max(wait, 1), stopping);
  return true;
}

async function checkNext(engine: Engine, store: Store, stopping: AbortSignal): Promise<boolean> {
  const { database } = store;
  const check = await leaseCheck(database, LEASE);
  if (!check) return false;
  try {
    if (await adoptFiles(engine, store, check, stopping)) await endCheck(database, check);
    else await putOffCheck(database, check, 0, null);
  } catch (err) {
    if (stopping.aborted) return putOffCheck(database, check, 0, null).then(() => false);
    await putOffCheck(database, check, retryDelay(check), inWords(err));
    engine.log.warn({ store: store.name, target: check.archive, err }, "an archive's folder could not be checked");
  }
  return true;
}

function retryDelay({ attempts }: { attempts: number }): number {
  return Math.min(MINUTE, SECOND * 2 ** (attempts - 1));
}

function inWords(error: unknown): string {
  return `${causeOf(error).replace(/\.$/, "")}.`;
}

/** A policy must not wait at its limit for copies that could be uploaded. */
function enoughToGather({ settings }: Engine): Record<string, number> {
  const targets = Object.entries(settings.archiveTargets);
  return Object.fromEntries(
    targets.map(([name, { maxBacklogBytes }]) => [name, Math.min(BUNDLE_BYTES, maxBacklogBytes)]),
  );
}

/** Asks the verdict about a bundle's rows. If all stay, so do its files. */
async function judgeBundle(engine: Engine, store: Store, bundle: Bundle, stored: Content): Promise<void> {
  await store.behindFence(bundle.namespace, async (fenced) => {
    const { tx, rules } = fenced;
    const policy = rules.policies.get(bundle.policyId);
    if (!policy || !(await lockBundle(tx, bundle))) return;
    vetoClockAhead(engine, fenced);
    const { head, content } = await underLaterRules(tx, rules, bundle, stored);
    const { judged, doomed } = judge({ ...fenced, policy }, await recordsIn(tx, rules, head, content));
    if (doomed.length > 0) await recall({ ...fenced, engine, policy }, head, withOnly(content, content.records));
    else await postponeBundle(tx, bundle, earliest(judged, "destroyAt"), leftOf({ policy, rules }, judged));
  });
}
