// A hold keeps every person and every value that it has ever matched, so that changing an e-mail address frees nothing.

import type { Snapshot } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { identifyAll } from "../expiry/sources.ts";
import type { Scope } from "../rules/hold.ts";
import { personIn } from "../rules/people.ts";

/** For each of these scopes, the pins that it lacks. It looks in every one of these stores. */
export async function missingPins(
  engine: Engine,
  snapshots: readonly Snapshot[],
  scopes: readonly Scope[],
): Promise<string[][]> {
  // Pinned people are looked up again, for any identifier that they have gained.
  const askedBy = ({ accounts, pins = [] }: Scope): string[] => [
    ...accounts,
    ...pins.filter((pin) => personIn(pin)?.isFound === false),
  ];
  const found = await identifyAll(engine, snapshots, [...new Set(scopes.flatMap(askedBy))], "hold");
  return scopes.map((scope) => {
    const pins = new Set(askedBy(scope).flatMap((subject) => found.pins.get(subject) ?? []));
    return [...pins.difference(new Set([...scope.accounts, ...(scope.pins ?? [])]))];
  });
}
