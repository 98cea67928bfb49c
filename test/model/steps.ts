// What can happen in a run. Every step makes sense after any other, so that any part of a run is a run too.
import { type Dice, dice } from "../support/dice.ts";

/**
 * Messages, rows that are deleted with their dependents, rows that are cleared, and rows whose owners only a DataMap knows.
 * Each has a policy of its name.
 */
export const KINDS = ["messages", "items", "contacts", "visits"] as const;
export type Kind = (typeof KINDS)[number];
export const ACCOUNTS = ["ann", "ben", "cy"];

/** Ages are in hours, and mean half an hour more, so that the moments a run really takes decide nothing. */
export interface PolicyTerms {
  age: number;
  suspended: boolean;
  erasure: boolean;
  /** For tables: only rows that are marked done. */
  onlyDone: boolean;
  undoFor: number | null;
}

/** `lines` are the dependents of items. */
export type Kept = Kind | "lines";

export type Step =
  | { do: "policy"; kind: Kind; terms: PolicyTerms }
  | { do: "deletePolicy"; kind: Kind }
  | { do: "map" }
  | { do: "hold"; name: string; account: string }
  | { do: "releaseHold"; name: string }
  | { do: "minimum"; of: Kept; age: number }
  | { do: "releaseMinimum"; of: Kept }
  | { do: "erase"; account: string }
  | { do: "write"; kind: Kind; rows: { account: string; age: number; done: boolean }[] }
  | { do: "update"; account: string; change: "renew" | "toggle" }
  | { do: "deleteMessages"; account: string }
  | { do: "undo"; kind: Kind }
  | { do: "wait"; hours: number }
  | { do: "work" | "sweep" | "backUp" | "restoreStore" }
  | { do: "interruptedWork"; afterStatements: number };

const LENGTH = 24;
const HOLDS = ["first", "second"];

export function stepsOf(seed: number): Step[] {
  const thrown = dice(seed, "model");
  const { pick, between, chance, shuffled } = thrown;
  // Few kinds to a run, so that its rules meet on the same records.
  const kinds = shuffled(KINDS).slice(0, chance(0.7) ? 1 : 2);
  const tables = kinds.filter((kind) => kind !== "messages");
  const kept = kinds.flatMap((kind): Kept[] => (kind === "items" ? [kind, "lines"] : [kind]));
  const policy = (kind: Kind): Step => ({ do: "policy", kind, terms: termsOf(thrown) });
  const write = (kind: Kind): Step => ({
    do: "write",
    kind,
    rows: shuffled(ACCOUNTS)
      .slice(0, between(2, 3))
      .map((account) => ({ account, age: between(0, 5), done: chance(0.7) })),
  });
  const weighted: [number, () => Step][] = [
    [4, () => policy(pick(kinds))],
    [1, () => ({ do: "deletePolicy", kind: pick(kinds) })],
    [2, () => ({ do: "hold", name: pick(HOLDS), account: pick(ACCOUNTS) })],
    [3, () => ({ do: "releaseHold", name: pick(HOLDS) })],
    [2, () => ({ do: "minimum", of: pick(kept), age: between(1, 8) })],
    [2, () => ({ do: "releaseMinimum", of: pick(kept) })],
    [3, () => ({ do: "erase", account: pick(ACCOUNTS) })],
    [4, () => write(pick(kinds))],
    [tables.length, () => ({ do: "update", account: pick(ACCOUNTS), change: pick(["renew", "toggle"] as const) })],
    [Number(kinds.includes("messages")), () => ({ do: "deleteMessages", account: pick(ACCOUNTS) })],
    [2 * tables.length, () => ({ do: "undo", kind: pick(tables) })],
    [4, () => ({ do: "wait", hours: between(1, 3) })],
    [5, () => ({ do: chance(0.1) ? "sweep" : "work" })],
    [2, () => ({ do: "interruptedWork", afterStatements: between(3, 45) })],
    [2, () => ({ do: "backUp" })],
    [2, () => ({ do: "restoreStore" })],
  ];
  const makers = weighted.flatMap(([weight, make]) => Array<() => Step>(weight).fill(make));
  const opening = kinds.flatMap((kind): Step[] => [
    ...(kind === "visits" ? [{ do: "map" } as const] : []),
    policy(kind),
    write(kind),
  ]);
  return [...opening, ...Array.from({ length: LENGTH - opening.length - 1 }, () => pick(makers)()), { do: "work" }];
}

function termsOf({ between, chance }: Dice): PolicyTerms {
  return {
    age: between(0, 5),
    suspended: chance(0.15),
    erasure: chance(0.85),
    onlyDone: chance(0.4),
    undoFor: chance(0.6) ? between(0, 4) : null,
  };
}
