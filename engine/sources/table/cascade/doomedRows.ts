import type { Doomed } from "../../../expiry/judge.ts";
import { type RowKey, type RowLocation, rowKey } from "../sql/locations.sql.ts";
import type { Cascade } from "./cascade.ts";
import type { Removal } from "./removal.ts";

declare const TAKEN: unique symbol;

/** Rows that the verdict has doomed, or that it was told would go with those. Only this file makes such a list. */
export type Taken = readonly RowKey[] & { readonly [TAKEN]: true };

/** The rows that are destroyed or changed when some of a batch's doomed rows go. */
export interface Effects {
  /** Parents come before their dependents. */
  taken: Taken;
  /** Rows that stay, once for each key of theirs that Postgres changes. */
  changed: RowKey[];
}

/** A batch's doomed rows, and what goes with any part of them. */
export class DoomedRows {
  /** The cause for each row that is blocked. */
  readonly obstacles: Map<RowKey, string>;
  /** The doomed rows with no known obstacle. */
  readonly free: readonly RowKey[];
  readonly #cascade: Cascade | undefined;
  readonly #removal: Removal | undefined;

  constructor(doomed: Doomed<RowLocation & { cascade?: Cascade }>) {
    const keys = doomed.map(({ record }) => rowKey(record));
    this.#cascade = doomed[0]?.record.cascade;
    this.#removal = this.#cascade?.removal();
    this.obstacles = this.#removal?.obstacles(new Set(keys)) ?? new Map();
    this.free = keys.filter((row) => !this.obstacles.has(row));
  }

  /** The effects of destroying `free.slice(start, end)`, given that the rows in `gone` are already destroyed. */
  effects(start = 0, end = Infinity, gone: ReadonlySet<RowKey> = new Set()): Effects {
    const part = this.free.slice(start, end);
    const taken = this.#removal ? [...this.#removal.takenWith(part, this.free, gone).keys()] : part;
    return { taken: taken as readonly RowKey[] as Taken, changed: this.#cascade?.changedBy(taken, gone) ?? [] };
  }
}

/** Groups taken rows. Each group keeps the `Taken` type. */
export function groupTaken<Group>(rows: Taken, groupOf: (row: RowKey) => Group): Map<Group, Taken> {
  return Map.groupBy(rows, groupOf) as Map<Group, readonly RowKey[]> as Map<Group, Taken>;
}
