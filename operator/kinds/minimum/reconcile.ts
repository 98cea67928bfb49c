import { z } from "zod";
import type { Store } from "../../../engine/db/store.ts";
import { minimumTable, type StoredMinimum } from "../../../engine/minimums/minimums.sql.ts";
import { placeMinimum, releaseMinimum, stopsNamespace, storesToKeep } from "../../../engine/minimums/write.ts";
import { formatInstant } from "../../../engine/rules/instant.ts";
import {
  extendMinimum,
  isMoved,
  type MinimumSpec,
  minimumInWords,
  minimumSpec,
  sourceKeptBy,
  type WrittenMinimum,
} from "../../../engine/rules/minimum.ts";
import type { MinimumStatus } from "../../../engine/rules/status.ts";
import { causeOf } from "../../../engine/runtime/log.ts";
import type { Context } from "../../runtime/context.ts";
import { copyFailed, inactive, purgesInFlight, type Result, stopped } from "../../runtime/placing/result.ts";
import { reconcileRule, type Written } from "../../runtime/placing/steps.ts";
import { splitKey } from "../../runtime/statusBoard.ts";
import type { Outcome } from "../../runtime/workQueue.ts";
import { type Attempts, describeFailures } from "../../stores/health.ts";
import { copyKey, parseCopy } from "../../stores/ruleBackups.ts";

/** A table can change with no edit to the minimum. */
const RECHECK = 15_000;

/** The operator's own copy of a minimum that has been Active. */
const minimumCopy = z.object({
  uid: z.string(),
  spec: z.custom<WrittenMinimum>((spec) => minimumSpec.safeParse(spec).success),
});
type MinimumCopy = z.output<typeof minimumCopy>;

type Enforced = Result<"RetentionMinimum">;

/** Brings every store in line with one RetentionMinimum. */
export function reconcileMinimum(context: Context, key: string, onChange: () => void): Promise<Outcome> {
  return reconcileRule<"RetentionMinimum", MinimumSpec, StoredMinimum>(
    context,
    {
      kind: "RetentionMinimum",
      schema: minimumSpec,
      board: context.minimums,
      named: minimumTable.named.bind(minimumTable),
      async enforce(_context, _key, written, seen): Promise<Enforced> {
        const result = await enforce(context, key, written, seen);
        return { ...result, again: result.again ?? (written?.spec.table && RECHECK) };
      },
      releaseIn: releaseMinimum,
      released: { kept: 0 },
      onReport(before, after): void {
        if (before.effectiveAt === after.effectiveAt && before.releasedAt === after.releasedAt) return;
        onChange();
        context.surveyWakeup.notify();
      },
    },
    key,
  );
}

async function enforce(
  context: Context,
  key: string,
  asked: Written<"RetentionMinimum", MinimumSpec> | undefined,
  seen: Attempts<StoredMinimum[]>,
): Promise<Enforced> {
  const resource = asked?.resource;
  const { engine, cluster, health } = context;
  const known = [...seen.results.values()].flat();
  if (known.some(({ uid, releasedAt }) => uid === resource?.metadata.uid && releasedAt !== null))
    return inactive("Released", "This minimum was released, and a release is final. Create another.");

  const ownKey = copyKey("RetentionMinimum", key);
  let trouble: Result | undefined;
  const noteFailure = (error: unknown): undefined => {
    trouble = copyFailed(causeOf(error));
  };
  const text = await cluster.ruleBackups.update(ownKey, (current) => current).catch(noteFailure);
  const copy = text === undefined ? undefined : parseCopy(minimumCopy, text);
  if (text !== undefined && !copy) {
    const message =
      "The operator's copy of this minimum cannot be read, so the namespace destroys nothing. Create another, and release this one.";
    return { ...inactive("UnreadableCopy", message), stops: true };
  }
  const isEnded = known.some(({ uid, releasedAt }) => uid === copy?.uid && releasedAt !== null);
  const stored = minimumCopy.safeParse(
    known.find(({ releasedAt, effectiveAt }) => releasedAt === null && effectiveAt !== null),
  ).data;
  const written = resource && { uid: resource.metadata.uid, spec: resource.spec as WrittenMinimum };
  const told = [isEnded ? undefined : copy, stored, written].filter((each) => each !== undefined);
  if (told.length === 0) return trouble ?? inactive("Gone", "");
  const order = told.reduce(
    (earlier, later): MinimumCopy => ({ uid: later.uid, spec: extendMinimum(earlier.spec, later.spec) }),
  );
  const spec = minimumSpec.parse(order.spec);

  const { namespace, name } = splitKey(key);
  const concerned = storesToKeep(engine, namespace, spec, [...seen.results.keys()]);
  const place = (store: Store): ReturnType<typeof placeMinimum> =>
    placeMinimum(engine, store, { namespace, name, ...order });
  // One that has never been Active can be rewritten, for another store too.
  const leave = (store: Store): Promise<unknown> =>
    releaseMinimum(
      engine,
      store,
      (seen.results.get(store) ?? []).filter(({ effectiveAt }) => effectiveAt === null),
      "",
      { reason: "It was rewritten." },
    );
  await health.inEach(
    [...seen.results.keys()].filter((store) => !concerned.includes(store)),
    leave,
    seen.failures,
  );
  const { results, failures } = await health.inEach(concerned, place, seen.failures);
  if (trouble) return trouble;

  const missed = [...failures].filter(([store]) => !spec.table || store === spec.table.store);
  if (missed.length > 0)
    return inactive("StoreUnavailable", `Not known to be enforced everywhere. ${describeFailures(missed)}`);
  if (results.size === 0)
    return stopped(
      "NoStore",
      `No store${spec.table ? ` named ${spec.table.store}` : ""} has ${sourceKeptBy(spec)} for namespace ${namespace}.`,
    );
  const placed = [...results.values()];
  const objection = placed.find((each) => each.objection)?.objection;
  if (objection && stopsNamespace(objection)) return stopped(objection.reason, objection.message);
  if (objection)
    return inactive(
      objection.reason,
      `${objection.message}${placed[0]?.stored ? " Until then, policies whose rows it may cover delete nothing." : ""}`,
    );
  if (placed.some((each) => !each.stored?.isEffective)) return purgesInFlight();

  await cluster.ruleBackups.update(ownKey, () => JSON.stringify(order)).catch(noteFailure);
  if (trouble) return trouble;
  const status = {
    keeps: minimumInWords(spec),
    effectiveAt: formatInstant(Math.max(...placed.map((each) => each.stored?.effectiveAt ?? 0))),
  };
  return { ...activeAs(spec, asked?.spec, status), status };
}

function activeAs(
  inForce: MinimumSpec,
  written: MinimumSpec | undefined,
  { keeps, effectiveAt }: MinimumStatus,
): Result {
  if (written && isMoved(inForce, written))
    return stopped(
      "Moved",
      `A minimum is never moved, so this one still keeps ${keeps}. Create another, and release this one.`,
    );
  const longer =
    written && written.minAge < inForce.minAge ? " A minimum is never shortened, so its earlier age stays." : "";
  return { active: { isMet: true, reason: "Active", message: `It keeps ${keeps}, since ${effectiveAt}.${longer}` } };
}
