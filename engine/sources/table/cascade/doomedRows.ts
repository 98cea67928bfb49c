import type { Doomed } from "../../../expiry/judge.ts";
import type { RowKey, RowLocation } from "../sql/locations.sql.ts";
import { rowKey } from "../sql/locations.sql.ts";
import type { Cascade } from "./cascade.ts";
import type { Removal } from "./removal.ts";

declare const TAKEN: unique symbol;

/** Rows that the verdict has doomed, or that it was told would go with those. Only this file makes such a list. */
export type Taken = readonly RowKey[] & { readonly [TAKEN]: true };

/** What destroying some of a batch's doomed rows comes to. */
export interface Effects {
  /** Parents come before their dependents. */
  taken: Taken;
  /** Rows that stay, once for each key of theirs that Postgres changes. */
  changed: RowKey[];
}

/** A batch's doomed rows, and what goes with any part of them. */
export class DoomedRows {
  /** Why each row that cannot go cannot. */
  readonly obstacles: Map<RowKey, string>;
  /** The doomed rows that nothing known is in the way of. */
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

  /** For the free rows from `start` and before `end`, now that those in `gone` have been destroyed. */
  effects(start = 0, end = Infinity, gone: ReadonlySet<RowKey> = new Set()): Effects {
    const part = this.free.slice(start, end);
    const taken = this.#removal ? [...this.#removal.takenWith(part, this.free, gone).keys()] : part;
    return { taken: taken as readonly RowKey[] as Taken, changed: this.#cascade?.changedBy(taken, gone) ?? [] };
  }
}

/** Any part of what is taken is taken. */
export function groupTaken<Group>(rows: Taken, groupOf: (row: RowKey) => Group): Map<Group, Taken> {
  return Map.groupBy(rows, groupOf) as Map<Group, readonly RowKey[]> as Map<Group, Taken>;
}
