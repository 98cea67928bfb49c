import { type Scope, SUBJECT_KINDS, type SubjectKind, type Subjects } from "./hold.ts";

export interface Hold {
  name: string;
  scope: Scope;
  releasedAt: number | null;
}

/** What a hold matches a record on. */
export interface Holdable extends Subjects {
  /** When it was sent or registered. Null for a table's row, on which windows have no bearing. */
  acceptedAt: number | null;
  /** For an id that was registered again before its purge: when it first was. */
  firstAcceptedAt?: number;
}

const NONE: readonly Hold[] = [];

/** A namespace's holds by subject, so that matching a record costs the same for one hold as for a thousand. */
export class HoldIndex {
  readonly holds: readonly Hold[];
  readonly #blanket: Hold[] = [];
  readonly #bySubject: Record<SubjectKind, Map<string, Hold[]>> = {
    accounts: new Map(),
    conversations: new Map(),
    records: new Map(),
  };

  constructor(holds: readonly Hold[]) {
    this.holds = holds;
    for (const hold of holds) {
      if (hold.scope.all) this.#blanket.push(hold);
      for (const kind of SUBJECT_KINDS) {
        for (const subject of hold.scope[kind]) {
          const named = this.#bySubject[kind].get(subject);
          if (named) named.push(hold);
          else this.#bySubject[kind].set(subject, [hold]);
        }
      }
    }
  }

  /** The holds that cover a record, each once. */
  covering(record: Holdable): readonly Hold[] {
    if (this.holds.length === 0) return NONE;
    let named: readonly Hold[] = this.#blanket;
    for (const kind of SUBJECT_KINDS) {
      for (const subject of record[kind]) {
        const holds = this.#bySubject[kind].get(subject);
        if (holds) named = named.concat(holds);
      }
    }
    return named.length === 0 ? NONE : [...new Set(named)].filter((hold) => withinWindow(hold.scope, record));
  }
}

function withinWindow({ from, until }: Scope, { acceptedAt, firstAcceptedAt }: Holdable): boolean {
  if (acceptedAt === null) return true;
  return acceptedAt >= (from ?? -Infinity) && (firstAcceptedAt ?? acceptedAt) <= (until ?? Infinity);
}

/** Every subject that any of the holds names, once. */
export function subjectsNamedBy(holds: readonly Pick<Hold, "scope">[]): Subjects {
  const named = (kind: SubjectKind): string[] => [...new Set(holds.flatMap(({ scope }) => scope[kind]))];
  return { accounts: named("accounts"), conversations: named("conversations"), records: named("records") };
}
