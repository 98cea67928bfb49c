import type { Schema } from "./schemas.ts";

/** One row's reference to another. */
export interface Reference {
  key: Schema["keys"][number];
  row: number;
  referred: number;
}

const deletes = (key: Reference["key"]) => key.isListed && !key.action.startsWith("SET");

function closure<T>(start: T[], next: (all: Set<T>) => T[]): Set<T> {
  for (let all = new Set(start); ; ) {
    const wider = new Set([...all, ...next(all)]);
    if (wider.size === all.size) return all;
    all = wider;
  }
}

/** The rows that ON DELETE CASCADE alone leads to from these: all that a plain DELETE could remove. */
export function cascadedBy(ids: number[], references: Reference[], follows = (_key: Reference["key"]) => true) {
  return closure(ids, (gone) =>
    references.flatMap(({ key, row, referred }) =>
      key.action === "CASCADE" && follows(key) && gone.has(referred) ? row : [],
    ),
  );
}

/** The manual's rule: the rows that go with these rows of `t0`. */
export function removedWith(ids: number[], { keys }: Schema, references: Reference[]) {
  const tablesWithout = (avoided?: string) =>
    closure(["t0"], (tables) =>
      keys.flatMap((key) => (deletes(key) && tables.has(key.to) && key.from !== avoided ? key.from : [])),
    );
  function ownersOf({ key: { from }, row }: Reference) {
    const own = references.filter(
      (each) => each.row === row && each.referred !== row && tablesWithout().has(each.key.to),
    );
    const above = own.filter(({ key }) => tablesWithout(from).has(key.to));
    return (above.length > 0 ? above : own).map(({ referred }) => referred);
  }
  return closure([...cascadedBy(ids, references, deletes)], (gone) =>
    references
      .filter(({ key, row, referred }) => deletes(key) && gone.has(referred) && !gone.has(row))
      .filter(
        (each) => each.key.to === "t0" || (each.key.from !== "t0" && ownersOf(each).every((owner) => gone.has(owner))),
      )
      .map(({ row }) => row),
  );
}
