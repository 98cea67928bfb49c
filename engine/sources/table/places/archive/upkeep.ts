// Rows go from copies into a bundle, and back into a copy when the verdict would end any of them. So only a batch ever
// destroys an archived row, and what it leaves is gathered again.

import { vetoClockAhead } from "../../../../db/installation.ts";
import type { Store } from "../../../../db/store.ts";
import type { Engine, Tending } from "../../../../expiry/engine.ts";
import { judge } from "../../../../expiry/judge.ts";
import { earliest } from "../../../../expiry/purges.ts";
import { MINUTE, SECOND } from "../../../../rules/duration.ts";
import { causeOf } from "../../../../runtime/log.ts";
import { type Sealing, sealCopy } from "../undo/copy.ts";
import { type Content, withOnly } from "../undo/format.ts";
import { leftOf } from "../undo/place.ts";
import { recordsIn } from "../undo/records.ts";
import {
  type Bundle,
  forgetBundle,
  leaseBundle,
  lockBundle,
  noteFailure,
  policyToGather,
  postponeBundle,
  retireBundle,
} from "./bundles.sql.ts";
import { readBundle } from "./files.ts";
import { BUNDLE_BYTES, type Gathered, gather, LEASE, removeFiles, sendBundle } from "./gather.ts";
import { underLaterRules } from "./laterRules.ts";

/** Works on one bundle that is due, and uploads one. True if it found either. */
export async function tendArchives(engine: Engine, store: Store, { isLast }: Tending): Promise<boolean> {
  async function attempt(
    bundle: Pick<Bundle, "id" | "attempts" | "archive">,
    work: () => Promise<unknown>,
  ): Promise<void> {
    await work().catch(async (err) => {
      await noteFailure(
        store.database,
        bundle,
        `${causeOf(err).replace(/\.$/, "")}.`,
        Math.min(MINUTE, SECOND * 2 ** (bundle.attempts - 1)),
      );
      engine.log.warn({ store: store.name, target: bundle.archive, err }, "work on an archive failed");
    });
  }
  const send = async (gathered: Gathered | undefined): Promise<void> =>
    gathered && attempt(gathered.bundle, () => sendBundle(engine, store, gathered));

  const due = await leaseBundle(store.database, LEASE);
  if (due)
    await attempt(due, async () => {
      if (due.state === "listed") return judgeBundle(engine, store, due);
      await removeFiles(engine, due);
      return due.state === "uploading"
        ? send(await gather(engine, store, due, due))
        : forgetBundle(store.database, due);
    });
  const waiting = await policyToGather(store.database, isLast ? 0 : leastToGather(engine));
  if (waiting) await send(await gather(engine, store, waiting));
  return Boolean(due ?? waiting);
}

/** A policy must not wait at its limit for copies that could be uploaded. */
function leastToGather({ settings }: Engine): number {
  return Math.min(
    BUNDLE_BYTES,
    ...Object.values(settings.archiveTargets).map(({ maxBacklogBytes }) => maxBacklogBytes),
  );
}

/** Asks the verdict about a bundle's rows. If all stay, so do its files. */
async function judgeBundle(engine: Engine, store: Store, bundle: Bundle): Promise<void> {
  const stored = await readBundle(engine, bundle);
  await store.behindFence(bundle.namespace, async (fenced) => {
    const { tx, rules } = fenced;
    const policy = rules.policies.get(bundle.policyId);
    if (!policy || !(await lockBundle(tx, bundle))) return;
    vetoClockAhead(engine, fenced);
    const { head, content } = await underLaterRules(tx, rules, bundle, stored);
    const { judged, doomed } = judge({ ...fenced, policy }, await recordsIn(tx, rules, head, content));
    if (doomed.length > 0) await recall({ ...fenced, engine, policy }, head, withOnly(content, content.records));
    else await postponeBundle(tx, bundle, earliest(judged, "destroyAt"), leftOf(policy.id, judged));
  });
}

/** Puts a copy with this content in a locked bundle's place. */
export async function recall(sealing: Sealing, bundle: Bundle, content: Content): Promise<void> {
  await sealCopy(sealing, { ...bundle, replaces: bundle.id }, content, -Infinity);
  await retireBundle(sealing.tx, bundle);
}
