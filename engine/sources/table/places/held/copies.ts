import { vetoClockAhead } from "../../../../db/installation.ts";
import type { Snapshot, Store } from "../../../../db/store.ts";
import { condemn } from "../../../../expiry/condemn.ts";
import type { Engine } from "../../../../expiry/engine.ts";
import { judge, recordsOf } from "../../../../expiry/judge.ts";
import type { Copy } from "../../../../expiry/reporting.ts";
import { subjectsNamedBy } from "../../../../rules/coverage.ts";
import type { Subjects } from "../../../../rules/hold.ts";
import { formatInstant } from "../../../../rules/instant.ts";
import { blankPolicy } from "../../../../rules/rules.ts";
import { anyValueOf, CopyMatcher } from "../copySubjects.ts";
import { copiesAfter, deleteCopies, type HeldCopy, lockUnjudged, markKept } from "./copies.sql.ts";

function factsOf(matcher: CopyMatcher, copies: readonly HeldCopy[]): Promise<(HeldCopy & Copy)[]> {
  return Array.fromAsync(copies, async (copy): Promise<HeldCopy & Copy> => {
    const { id, table, row, dependents, operation, copiedAt, stored } = copy;
    const fields = { id, table, row, dependents, copy: operation, copiedAt: formatInstant(copiedAt) };
    const subjects = await matcher.subjectsOn(stored ?? anyValueOf(row));
    return { ...copy, ...subjects, source: "copy", acceptedAt: null, neededUntil: Math.floor(copiedAt) - 1, fields };
  });
}

/** Destroys the next of the application's copied rows that no hold covers. False if there were none to judge. */
export function judgeHeldCopies(engine: Engine, store: Store, namespace: string): Promise<boolean> {
  return store.behindFence(namespace, async (fenced) => {
    vetoClockAhead(engine, fenced);
    const { tx, rules, now } = fenced;
    const batch = { ...fenced, engine, policy: blankPolicy(namespace, "", "table") };
    const matcher = new CopyMatcher(tx, subjectsNamedBy([...rules.holds.holds, ...rules.released.holds]));
    const { doomed, spared } = judge(batch, await factsOf(matcher, await lockUnjudged(tx, namespace)));
    // One that was copied after this batch read the clock is only early.
    await markKept(
      tx,
      recordsOf(spared.filter(({ verdict }) => verdict.destroyAt === Infinity && verdict.dueAt <= now)),
    );
    const destroy = async (): Promise<{ gone: typeof doomed }> => {
      await deleteCopies(tx, doomed);
      return { gone: doomed };
    };
    await condemn(batch, { identify: (copy) => copy, destroy }, doomed, "held copies");
    return doomed.length + spared.length > 0;
  });
}

export async function* heldCopiesIn(
  { store, rules }: Snapshot,
  named: Subjects,
  table?: string,
): AsyncIterable<Copy[]> {
  const matcher = new CopyMatcher(store.database, named);
  for (let after = 0; ; ) {
    const page = await copiesAfter(store.database, rules.namespace, after, table);
    if (page.length === 0) return;
    yield factsOf(matcher, page);
    after = page.at(-1)?.serial ?? 0;
  }
}
