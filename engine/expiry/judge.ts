import type { Fenced } from "../db/store.ts";
import type { Facts, OrphanFacts } from "../rules/facts.ts";
import type { Policy } from "../rules/rules.ts";
import { type Verdict, verdict } from "../rules/verdict.ts";

export interface Judged<R> {
  record: R;
  verdict: Verdict;
}

declare const DOOMED: unique symbol;

/** Records that the verdict, asked behind the fence, lets go. All that destroys takes this, and only `judge` makes it. */
export type Doomed<R> = readonly Judged<R>[] & { readonly [DOOMED]: true };

export function judge<R extends Facts | OrphanFacts>(
  { policy, rules, now }: Fenced & { policy: Policy },
  records: readonly R[],
): { judged: Judged<R>[]; doomed: Doomed<R>; spared: Judged<R>[] } {
  const judged = records.map((record) => ({ record, verdict: verdict(record, policy, rules, now) }));
  const { doomed = [], spared = [] } = Object.groupBy(judged, ({ verdict }) =>
    verdict.destroyAt <= now ? "doomed" : "spared",
  );
  return { judged, doomed: doomed as readonly Judged<R>[] as Doomed<R>, spared };
}

/** Filters doomed records, and keeps their type. */
export function only<R>(doomed: Doomed<R>, test: (record: R) => boolean): Doomed<R> {
  return doomed.filter(({ record }) => test(record)) as readonly Judged<R>[] as Doomed<R>;
}

export function recordsOf<R>(judged: readonly Judged<R>[]): R[] {
  return judged.map(({ record }) => record);
}

export function idsOf(judged: readonly Judged<{ id: string }>[]): string[] {
  return judged.map(({ record }) => record.id);
}
