// Which rows go when some of a batch's candidates do. It reads only what the trace found, and no database.
import type { RowKey } from "../sql/locations.sql.ts";

export type Edges<To = RowKey> = Map<RowKey, To[]>;

export interface RowGraph {
  /** From a row to those that always go with it. */
  deletes: Edges;
  /** From a row to referring rows that may also belong to other rows. Such a row goes only if all its `owners` do. */
  claims: Edges;
  owners: Edges;
  /** The edges of both kinds that are ON DELETE CASCADE. A plain DELETE takes all that these alone lead to. */
  cascades: Edges;
  /** From a row to those that have to be gone with it, in the same statement. */
  needs: Edges<{ row: RowKey; cause: string }>;
  obstacles: Map<RowKey, string>;
}

/** Rows that go, parents first, each with the rows that take it. A candidate has none. */
type Takers = Map<RowKey, RowKey | RowKey[]>;

const NONE: ReadonlySet<RowKey> = new Set();

export function append<From, To>(edges: Map<From, To[]>, from: From, to: To): void {
  if (edges.get(from)?.push(to) === undefined) edges.set(from, [to]);
}

export function reversed(...all: Edges[]): Edges {
  const back: Edges = new Map();
  for (const edges of all) for (const [from, rows] of edges) for (const to of rows) append(back, to, from);
  return back;
}

export class Removal {
  readonly #graph: RowGraph;
  readonly #claimants: Edges;
  readonly #owned: Edges;

  constructor(graph: RowGraph) {
    this.#graph = graph;
    this.#claimants = reversed(graph.claims);
    this.#owned = reversed(graph.owners);
  }

  /** What goes with these candidates, now that the rows in `gone` have been deleted. */
  takenBy(candidates: Iterable<RowKey>, gone = NONE): Takers {
    const taken = this.#cascadedBy(candidates, gone);
    const goes = (row: RowKey): boolean => taken.has(row) || gone.has(row);
    for (const row of taken.keys()) {
      for (const next of this.#graph.deletes.get(row) ?? []) if (!goes(next)) taken.set(next, row);
      for (const next of this.#mayTake(row)) {
        const takers = goes(next) ? undefined : this.#takersOf(next, goes);
        if (takers) taken.set(next, takers);
      }
    }
    return taken;
  }

  /** The rows that cannot be deleted when only the `doomed` candidates may be, each with its cause. */
  obstacles(doomed: ReadonlySet<RowKey>): Map<RowKey, string> {
    const { deletes, cascades, needs } = this.#graph;
    const stuck = new Map(this.#graph.obstacles);
    if (stuck.size + needs.size === 0) return stuck;
    const [parents, cascadingParents] = [reversed(deletes), reversed(cascades)];
    const neededBy: RowGraph["needs"] = new Map();
    for (const [parent, rows] of needs)
      for (const { row, cause } of rows) append(neededBy, row, { row: parent, cause });
    const isFree = (row: RowKey): boolean => doomed.has(row) && !stuck.has(row);

    for (;;) {
      const free = [...doomed].filter(isFree);
      const [taken, cascaded] = [this.takenBy(free), this.#cascadedBy(free, NONE)];
      const staying = new Set([...stuck.keys(), ...neededBy.keys().filter((row) => !taken.has(row))]);
      const mayGo = (row: RowKey): boolean => !staying.has(row);
      const isStillTaken = (row: RowKey): unknown =>
        isFree(row) ||
        parents.get(row)?.some(mayGo) ||
        (cascaded.has(row) && cascadingParents.get(row)?.some(mayGo)) ||
        this.#takersOf(row, mayGo);
      const stick = (row: RowKey, cause: string): void => {
        if (!stuck.has(row)) stuck.set(row, cause);
        staying.add(row);
      };
      for (const row of staying) {
        const own = stuck.get(row);
        if (own) for (const parent of parents.get(row) ?? []) stick(parent, own);
        for (const { row: parent, cause } of neededBy.get(row) ?? [])
          stick(parent, doomed.has(row) ? cause : (own ?? cause));
        // The next round would find these too. Finding them now settles a long chain in one.
        for (const next of [...(deletes.get(row) ?? []), ...this.#mayTake(row)])
          if (mayGo(next) && !isStillTaken(next)) staying.add(next);
      }
      if (free.every(isFree)) return stuck;
    }
  }

  /** What goes with `part` of the `free` candidates, which is widened to those others that it cannot go without. */
  takenWith(part: readonly RowKey[], free: readonly RowKey[], gone: ReadonlySet<RowKey>): Takers {
    const needsOf = (row: RowKey): RowKey[] => this.#graph.needs.get(row)?.map((need) => need.row) ?? [];
    let all: Takers | undefined;
    for (const candidates = new Set(part); ; ) {
      const taken = this.takenBy(candidates, gone);
      const isLeft = (row: RowKey): boolean => !taken.has(row) && !gone.has(row);
      const wanted = new Set(this.#graph.needs.size > 0 ? taken.keys().flatMap(needsOf).filter(isLeft) : []);
      if (wanted.size === 0) return taken;
      all ??= this.takenBy(free, gone);
      const before = candidates.size;
      for (const row of wanted) {
        const takers = all.get(row);
        if (takers?.length === 0) candidates.add(row);
        for (const next of [[takers ?? []].flat(), needsOf(row).filter(isLeft)].flat()) wanted.add(next);
      }
      if (candidates.size === before) throw new Error("A row that has to go first is taken by no candidate.");
    }
  }

  /** The rows that go with each of these candidates, itself first. One that several take is the nearest's, or the first's. */
  shares(candidates: readonly RowKey[]): Edges {
    const { deletes, claims } = this.#graph;
    const taken = this.takenBy(candidates);
    const candidateOf = new Map(candidates.map((row) => [row, row]));
    for (const followed of [[deletes], [deletes, claims]]) {
      for (const [row, candidate] of candidateOf)
        for (const next of followed.flatMap((edges) => edges.get(row) ?? []))
          if (taken.has(next) && !candidateOf.has(next)) candidateOf.set(next, candidate);
    }
    const shares: Edges = new Map();
    for (const [row, candidate] of candidateOf) append(shares, candidate, row);
    return shares;
  }

  #cascadedBy(candidates: Iterable<RowKey>, gone: ReadonlySet<RowKey>): Takers {
    const taken: Takers = new Map();
    for (const row of candidates) if (!gone.has(row)) taken.set(row, []);
    for (const row of taken.keys())
      for (const next of this.#graph.cascades.get(row) ?? [])
        if (!taken.has(next) && !gone.has(next)) taken.set(next, row);
    return taken;
  }

  #mayTake(row: RowKey): RowKey[] {
    return [...(this.#graph.claims.get(row) ?? []), ...(this.#owned.get(row) ?? [])];
  }

  /** A row that claims this one, and all its owners. Undefined unless they all go. */
  #takersOf(row: RowKey, goes: (row: RowKey) => boolean): RowKey[] | undefined {
    const owners = this.#graph.owners.get(row);
    const claimants = this.#claimants.get(row) ?? [];
    const claimant = claimants.find((each) => owners?.includes(each)) ?? claimants.find(goes);
    return claimant && owners?.every(goes) && goes(claimant) ? [claimant, ...owners] : undefined;
  }
}
