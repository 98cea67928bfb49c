import type { Holdable } from "../../../rules/coverage.ts";
import type { ForeignKey } from "../plan/plan.ts";
import { type RowKey, type RowLocation, rowKey } from "../sql/locations.sql.ts";
import { append, type Edges, Removal, type RowGraph, reversed } from "./removal.ts";

/**
 * Why a row that a delete would touch may have to stay: held subjects on it or on a row above it, or its clocks under
 * minimums.
 */
export interface Link extends Holdable {
  cause: string;
  minimumClocks?: Record<string, number>;
}

export interface Change {
  row: RowKey;
  columns: readonly string[];
}

/** The locked rows that deleting a batch's candidates would touch, and how each leads to the next. */
export class Cascade {
  /** How many times a row was found referring to another. */
  links = 0;
  readonly #graph: RowGraph = {
    deletes: new Map(),
    claims: new Map(),
    owners: new Map(),
    cascades: new Map(),
    needs: new Map(),
    obstacles: new Map(),
  };
  readonly #changes: Edges<Change> = new Map();
  readonly #subjects = new Map<RowKey, Link>();
  readonly #candidates: readonly RowKey[];
  readonly #reached: Set<RowKey>;
  #unexplored: RowKey[] = [];

  constructor(candidates: readonly RowKey[]) {
    this.#candidates = candidates;
    this.#reached = new Set(candidates);
  }

  static blocked(candidates: readonly RowKey[], cause: string): Cascade {
    const cascade = new Cascade(candidates);
    for (const row of candidates) cascade.block(row, cause);
    return cascade;
  }

  link(parent: RowKey, key: ForeignKey, rows: readonly RowKey[]): void {
    this.links += rows.length;
    for (const row of rows) {
      if (key.isCascade) append(this.#graph.cascades, parent, row);
      if (key.effect === "change") append(this.#changes, parent, { row, columns: key.columns });
      else if (key.ownership) {
        append(this.#graph.claims, parent, row);
        this.need(parent, row, `ForeignKey ${key.name}`);
      } else {
        append(this.#graph.deletes, parent, row);
        this.#reach(row);
      }
    }
  }

  need(parent: RowKey, row: RowKey, cause: string): void {
    append(this.#graph.needs, parent, { row, cause });
  }

  block(row: RowKey, cause: string): void {
    if (!this.#graph.obstacles.has(row)) this.#graph.obstacles.set(row, cause);
  }

  /** The claimed rows whose owners have to be looked up. An owner that was not locked at the last look may have moved since. */
  undecided(): RowKey[] {
    const claimed = new Set([...this.#graph.claims.values()].flat());
    return [...claimed].filter((row) => !this.#graph.owners.has(row) || !this.#reached.has(row));
  }

  /** Notes what claimed rows belong to, and so which of them would be deleted. */
  decide(owners: Edges): void {
    for (const [row, own] of owners) this.#graph.owners.set(row, own);
    for (const row of this.removal().takenBy(this.#candidates).keys()) this.#reach(row);
  }

  noteSubjects(rows: readonly RowKey[], link: Link): void {
    for (const row of rows) if (!this.#subjects.has(row)) this.#subjects.set(row, link);
  }

  /** The rows that have been found since the last call, and would be deleted. */
  takeUnexplored(): RowKey[] {
    const rows = this.#unexplored;
    this.#unexplored = [];
    return rows;
  }

  touched(): RowKey[] {
    const changed = [...this.#changes.values()].flat().map(({ row }) => row);
    return [...new Set([...this.#reached, ...changed])];
  }

  /** Maps each row to the first `Link` among the rows that deleting it would delete or change. */
  linkedSubjects(): Map<RowKey, Link> {
    const linked = new Map(this.#subjects);
    if (linked.size === 0) return linked;
    // A change goes no further, so only the changed row's own subjects count, and not those of what lies below it.
    for (const [parent, changes] of this.#changes) {
      const link = this.#subjects.get(changes.find(({ row }) => this.#subjects.has(row))?.row ?? "");
      if (link && !linked.has(parent)) linked.set(parent, link);
    }
    const parents = reversed(this.#graph.deletes, this.#graph.claims);
    for (const [row, link] of linked)
      for (const parent of parents.get(row) ?? []) if (!linked.has(parent)) linked.set(parent, link);
    return linked;
  }

  /** The columns that deleting a row changes in others. */
  changesBy(row: RowKey): readonly Change[] {
    return this.#changes.get(row) ?? [];
  }

  removal(): Removal {
    return new Removal(this.#graph);
  }

  /** The rows that stay, and have a key changed, when these are deleted. A row is there once for each such key. */
  changedBy(rows: readonly RowKey[], gone: ReadonlySet<RowKey> = new Set()): RowKey[] {
    if (this.#changes.size === 0) return [];
    const deleted = new Set(rows);
    const changed = rows.flatMap((parent) => this.changesBy(parent)).map(({ row }) => row);
    return changed.filter((row) => !deleted.has(row) && !gone.has(row));
  }

  #reach(row: RowKey): void {
    if (this.#reached.has(row)) return;
    this.#reached.add(row);
    this.#unexplored.push(row);
  }
}

/** These rows of one batch, and all that would be deleted with them. */
export function takenWith(rows: readonly (RowLocation & { cascade?: Cascade })[]): RowKey[] {
  const keys = rows.map(rowKey);
  return [...(rows[0]?.cascade?.removal().takenBy(keys).keys() ?? keys)];
}
