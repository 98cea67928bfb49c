import { appendEntry } from "../audit/entries.sql.ts";
import { packReceipts } from "../crypto/receipts.ts";
import type { Sql } from "../db/database.ts";
import { keyringFor } from "../db/installation.ts";
import { sumOf } from "../rules/count.ts";
import { SECOND } from "../rules/duration.ts";
import type { Facts, OrphanFacts } from "../rules/facts.ts";
import type { Batch, Place } from "./engine.ts";
import type { Doomed, Judged } from "./judge.ts";
import { type Condemned, writeTombstone } from "./tombstones.sql.ts";
import type { Destruction, Members } from "./work.ts";

/** The batch's own worker runs its final cleanup at once. Others step in after this long. */
const HEAD_START = 2 * SECOND;

export interface Condemnation {
  /** The records that are gone, and when each became destroyable. */
  ids: Condemned<string>;
  destroyAts: readonly number[];
  dependents: number;
  /** How many of `ids` live on in an archive. */
  archived: number;
  /** The tombstone that makes them unreadable, to be run on `ids` straight after the commit. */
  final?: { id: string; kind: string };
}

/**
 * The only way to destruction: deletes the records, and writes their receipts and a tombstone for all that is still owed.
 * Without `destroy`, a purge or the caller removes them. With `target`, the receipts say that they have gone only from there so far.
 */
export async function condemn<R extends Facts | OrphanFacts>(
  batch: Batch,
  place: Pick<Place<R>, "identify"> & Partial<Pick<Place<R>, "destroy">>,
  doomed: Doomed<R>,
  target?: string,
): Promise<Condemnation & Pick<Destruction<R>, "gone" | "blocked">> {
  const { tx, engine, policy, now } = batch;
  const destruction = doomed.length > 0 ? await place.destroy?.(batch, doomed) : undefined;
  const {
    gone = doomed,
    blocked,
    dependents = 0,
    wholes,
    members,
    moved,
    lastKeptIn,
    cleanups = [],
  } = destruction ?? {};
  const isCopy = target !== undefined && lastKeptIn === undefined;

  const membersOf = (group: readonly Judged<R>[]): Members => {
    const single = members ? group.filter(({ record }) => !members.has(record)) : group;
    const ids = single.map(({ record }) => place.identify(record).id);
    const many = members ? group.flatMap(({ record }) => members.get(record) ?? []) : [];
    return joined([{ ids, destroyAts: single.map(({ verdict }) => verdict.destroyAt) }, ...many]);
  };
  const destroyed: Members[] = [];
  let archived = 0;
  // One audit entry for each version and reason, or for each whole. Moved records have entries of their own.
  for (const [version, ofVersion] of Map.groupBy(gone, ({ verdict }) => verdict.version)) {
    for (const group of Map.groupBy(
      ofVersion,
      ({ record, verdict }) => wholes?.get(record) ?? `${verdict.reason} ${moved?.has(record)}`,
    ).values()) {
      const {
        record,
        verdict: { reason },
      } = group[0] as Judged<R>;
      const { ids, destroyAts } = membersOf(group);
      const lags = destroyAts.map((destroyAt) => now - destroyAt);
      const movedTo = moved?.has(record) ? moved.to : undefined;
      const where = movedTo ?? lastKeptIn ?? target;
      const detail = {
        policy: policy.name,
        schema: policy.schema,
        source: policy.source,
        version,
        reason,
        records: ids.length,
      };
      await appendEntry(tx, {
        at: now,
        namespace: policy.namespace,
        kind: movedTo ? "move" : isCopy ? "purge" : "receipt",
        detail: {
          ...detail,
          ...(destroyed.length === 0 && dependents > 0 && { dependents }),
          ...(where && { target: where }),
          ...wholes?.get(record),
        },
        receipts: packReceipts(keyringFor(engine, batch), policy.namespace, ids, lags),
      });
      destroyed.push({ ids, destroyAts });
      if (movedTo) archived += ids.length;
    }
  }
  if (batch.rules.erasures.erasures.length > 0) {
    const reaching = gone.flatMap(({ verdict }) => verdict.erasures);
    for (const [{ id }, { length }] of Map.groupBy(reaching, (erasure) => erasure)) {
      const share = Math.round((dependents * length) / gone.length);
      await noteErased(tx, id, policy.id, isCopy ? { copies: length } : { records: length, dependents: share });
    }
  }
  let final: Condemnation["final"];
  for (const cleanup of cleanups) {
    const isFinal = engine.sources[policy.source].cleanups?.[cleanup.kind]?.isFinal;
    const firstAttemptAt = Math.max(cleanup.owedSince, now + (isFinal ? HEAD_START : 0));
    const id = await writeTombstone(tx, cleanup.policyId ?? policy.id, cleanup, firstAttemptAt);
    if (isFinal) final = { id, kind: cleanup.kind };
  }
  const { ids, destroyAts } = joined(destroyed);
  const others = wholes ? sumOf([...wholes.values()], ({ records }) => records - 1) : dependents;
  return { gone, blocked, ids: ids as Condemned<string>, destroyAts, dependents: others, archived, final };
}

function joined(parts: readonly Members[]): Members {
  return {
    ids: ([] as string[]).concat(...parts.map(({ ids }) => ids)),
    destroyAts: ([] as number[]).concat(...parts.map(({ destroyAts }) => destroyAts)),
  };
}

export interface Erased {
  records: number;
  /** Rows of other tables that went with them. */
  dependents: number;
  /** Undo copies, and records removed from purge targets. */
  copies: number;
}

/** Adds to what an erasure's certificate will say, in the transaction that writes the receipts. */
async function noteErased(tx: Sql, erasureId: number, policyId: number, gone: Partial<Erased>): Promise<void> {
  await tx.query(
    `INSERT INTO lapse.erased AS old VALUES ($1, $2, $3, $4, $5, clock_timestamp(), clock_timestamp())
     ON CONFLICT (erasure_id, policy_id) DO UPDATE
       SET records = old.records + $3, dependents = old.dependents + $4, copies = old.copies + $5, last_at = clock_timestamp()`,
    [erasureId, policyId, gone.records ?? 0, gone.dependents ?? 0, gone.copies ?? 0],
  );
}
