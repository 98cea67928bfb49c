import type { z } from "zod";
import { keyringFor, vetoClockAhead } from "../../db/installation.ts";
import type { Fenced } from "../../db/store.ts";
import { clockOf } from "../../db/transactions.sql.ts";
import type { Engine } from "../../expiry/engine.ts";
import { type Caller, storesFor } from "../../expiry/sources.ts";
import { isPurgeInFlight } from "../../expiry/tombstones.sql.ts";
import { DAY } from "../../rules/duration.ts";
import { formatInstant } from "../../rules/instant.ts";
import { notFound, Refusal } from "../../rules/refusal.ts";
import { acceptingPolicy, type Policy } from "../../rules/rules.ts";
import { verdict } from "../../rules/verdict.ts";
import { type Expiry, type expiryRequest, LIMITS } from "../wire.ts";
import {
  EXTERNALS,
  forgetExternals,
  type Registered,
  type StoredExternal,
  toExternal,
  writeExternals,
} from "./externals.sql.ts";
import { onlyStore } from "./source.ts";

export type Registration = z.output<typeof expiryRequest> & { id: string };

interface Live {
  record: StoredExternal;
  policy: Policy;
}

function withLocked<T>(
  engine: Engine,
  { namespace }: Caller,
  ids: string[],
  act: (fenced: Fenced, records: StoredExternal[]) => Promise<T>,
): Promise<T> {
  const [store] = onlyStore(storesFor(engine, namespace, "external"));
  if (!store) throw new Refusal("forbidden", "No store takes external ids for this namespace.");
  return store.behindFence(namespace, async (entered) => {
    keyringFor(engine, entered);
    vetoClockAhead(engine, entered, DAY);
    const records = await EXTERNALS.lockByIds(entered.tx, namespace, ids);
    return act({ ...entered, now: await clockOf(entered.tx) }, records);
  });
}

/** Past its deadline an id answers as if it were gone, whether it is held, waiting for its purge, or gone. */
function ifLive({ rules, now }: Fenced, record: StoredExternal | undefined): Live | undefined {
  const policy = record && rules.policies.get(record.policyId);
  return policy && verdict(record, policy, rules).hideAt > now ? { record, policy } : undefined;
}

function requireLive(fenced: Fenced, record: StoredExternal | undefined): Live {
  const live = ifLive(fenced, record);
  if (!live) throw notFound();
  return live;
}

function scheduled({ rules }: Fenced, { record, policy }: Live): Live {
  const { hideAt } = verdict(record, policy, rules);
  return { policy, record: { ...record, lane: "scheduled", dueAt: hideAt, announcedHideAt: hideAt } };
}

function present({ record, policy }: Live): Expiry {
  return {
    id: record.id,
    policy: policy.name,
    subjects: record.subjects,
    createdAt: formatInstant(record.acceptedAt),
    expiresAt: formatInstant(record.dueAt),
  };
}

function union(first: Registered | StoredExternal, second: Registered): Registered {
  return {
    accounts: [...new Set([...first.accounts, ...second.accounts])],
    conversations: [...new Set([...first.conversations, ...second.conversations])],
  };
}

function firstRegistration(fenced: Fenced, request: Registration, expired: StoredExternal | undefined): Live {
  const { policy, version } = acceptingPolicy(fenced.rules, request.policy ?? "default", "external");
  const record = toExternal({
    id: request.id,
    policyId: policy.id,
    version,
    acceptedAt: fenced.now,
    subjects: union(request.subjects, request.subjects),
    // The id may still name content that a hold preserves, and the next purge would take that too.
    inherited: expired
      ? { ...union(expired, expired.subjects), since: expired.firstAcceptedAt ?? expired.acceptedAt }
      : null,
    requestedAt: request.expiresAt ?? null,
    ttl: request.ttlSeconds === undefined ? null : request.ttlSeconds * 1000,
    ttlOnRead: request.ttlStartsOn === "read",
    allOpenedAt: null,
    hiddenAt: null,
    purged: [],
    cancelled: false,
    lane: "scheduled",
    dueAt: Infinity,
    announcedHideAt: Infinity,
  });
  return { record, policy };
}

/** Registering again can add subjects and bring the deadline forward, and nothing else. So a retry changes nothing. */
function laterRegistration({ record, policy }: Live, request: Registration): Live {
  if (request.policy !== undefined && request.policy !== policy.name) {
    throw new Refusal("invalid", `An id is already registered under policy ${policy.name}. Cancel it to use another.`);
  }
  const subjects = union(record.subjects, request.subjects);
  if (subjects.accounts.length + subjects.conversations.length > 2 * LIMITS.members)
    throw new Refusal("invalid", `An id can have at most ${2 * LIMITS.members} subjects.`);
  const ttl = request.ttlSeconds === undefined ? Infinity : request.ttlSeconds * 1000;
  const onRead = request.ttlStartsOn === "read";
  const requestedAt = Math.min(
    record.requestedAt ?? Infinity,
    request.expiresAt ?? Infinity,
    onRead ? Infinity : record.acceptedAt + ttl,
    record.ttlOnRead ? Infinity : record.acceptedAt + (record.ttl ?? Infinity),
  );
  const readTimer = Math.min(onRead ? ttl : Infinity, record.ttlOnRead ? (record.ttl ?? Infinity) : Infinity);
  const timers = {
    requestedAt: Number.isFinite(requestedAt) ? requestedAt : null,
    ttl: Number.isFinite(readTimer) ? readTimer : null,
    ttlOnRead: Number.isFinite(readTimer),
  };
  return { policy, record: toExternal({ ...record, ...timers, subjects }) };
}

/** Refuses an id whose purge is in flight, which would remove the new content and leave no receipt for the old. */
async function refuseWhilePurging({ tx }: Fenced, expired: readonly StoredExternal[]): Promise<void> {
  const [policyIds, ids] = [expired.map(({ policyId }) => policyId), expired.map(({ id }) => id)];
  if (expired.length > 0 && (await isPurgeInFlight(tx, policyIds, ids)))
    throw new Refusal("unavailable", "An id has expired, and is being purged. Nothing was changed: send this again.");
}

/** Registers all the ids or none. `created` is false for an id that was registered already. */
export function registerExpiries(
  engine: Engine,
  caller: Caller,
  requests: readonly Registration[],
): Promise<{ expiry: Expiry; created: boolean }[]> {
  if (requests.some(({ ttlStartsOn, ttlSeconds }) => ttlStartsOn === "read" && ttlSeconds === undefined)) {
    throw new Refusal("invalid", "ttlStartsOn: read needs ttlSeconds.");
  }
  const ids = requests.map(({ id }) => id);
  return withLocked(engine, caller, ids, async (fenced, found) => {
    const stored = new Map(found.map((record) => [record.id, record]));
    const expired = found.filter((record) => !ifLive(fenced, record));
    await refuseWhilePurging(fenced, expired);

    const written = new Map<string, Live>();
    const answers = requests.map((request) => {
      const before = stored.get(request.id);
      const live = written.get(request.id) ?? ifLive(fenced, before);
      const registered = live ? laterRegistration(live, request) : firstRegistration(fenced, request, before);
      const next = scheduled(fenced, registered);
      written.set(request.id, next);
      return { expiry: present(next), created: !live };
    });

    const records = [...written.values()].map(({ record }) => record);
    const { fresh = [], known = [] } = Object.groupBy(records, ({ id }) => (stored.has(id) ? "known" : "fresh"));
    if ((await writeExternals(fenced.tx, caller.namespace, fresh, true)) < fresh.length) {
      throw new Refusal(
        "unavailable",
        "Another call registered one of these ids at the same moment. Nothing was changed: send this again.",
      );
    }
    await writeExternals(fenced.tx, caller.namespace, known, false);
    return answers;
  });
}

export function inspectExpiry(engine: Engine, caller: Caller, id: string): Promise<Expiry> {
  return withLocked(engine, caller, [id], async (fenced, [record]) =>
    present(scheduled(fenced, requireLive(fenced, record))),
  );
}

/** Starts the read timer. Only the first call counts. */
export function openExpiry(engine: Engine, caller: Caller, id: string): Promise<Expiry> {
  return withLocked(engine, caller, [id], async (fenced, [found]) => {
    const { record, policy } = requireLive(fenced, found);
    const opened = scheduled(fenced, { policy, record: { ...record, allOpenedAt: record.allOpenedAt ?? fenced.now } });
    await writeExternals(fenced.tx, caller.namespace, [opened.record], false);
    return present(opened);
  });
}

/** Nothing is purged, so nothing is destroyed. An id that a hold or a stop keeps stays as if it had expired, and any other is forgotten. */
export function cancelExpiry(engine: Engine, caller: Caller, id: string): Promise<void> {
  return withLocked(engine, caller, [id], async (fenced, [found]) => {
    const { tx, rules, now } = fenced;
    const { record, policy } = requireLive(fenced, found);
    if (verdict(record, policy, rules).keptBy === null) return forgetExternals(tx, caller.namespace, [id]);
    const cancelled = { ...record, cancelled: true, hiddenAt: now, requestedAt: now };
    await writeExternals(tx, caller.namespace, [scheduled(fenced, { policy, record: cancelled }).record], false);
  });
}
