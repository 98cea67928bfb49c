import { type Scope, SUBJECT_KINDS, type SubjectKind, type Subjects } from "./hold.ts";

export interface Hold {
  name: string;
  scope: Scope;
  releasedAt: number | null;
}

function subjectsOf({ scope }: Pick<Hold, "scope">, kind: SubjectKind): readonly string[] {
  return kind === "accounts" && scope.pins ? [...scope.accounts, ...scope.pins] : scope[kind];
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
  readonly #blanket: Hold[];
  /** Built when it is first asked, since most revisions of the rules are replaced before then. */
  #bySubject: Record<SubjectKind, Map<string, Hold[]>> | undefined;

  constructor(holds: readonly Hold[]) {
    this.holds = holds;
    this.#blanket = holds.filter(({ scope }) => scope.all);
  }

  /** The holds that cover a record, each once. */
  covering(record: Holdable): readonly Hold[] {
    if (this.holds.length === 0) return NONE;
    this.#bySubject ??= bySubject(this.holds);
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

function bySubject(holds: readonly Hold[]): Record<SubjectKind, Map<string, Hold[]>> {
  const index = { accounts: new Map(), conversations: new Map(), records: new Map() };
  for (const hold of holds) {
    // Most subjects have one hold, and share its list.
    const alone = [hold];
    for (const kind of SUBJECT_KINDS)
      for (const subject of subjectsOf(hold, kind))
        index[kind].set(subject, index[kind].get(subject)?.concat(hold) ?? alone);
  }
  return index;
}

function withinWindow({ from, until }: Scope, { acceptedAt, firstAcceptedAt }: Holdable): boolean {
  if (acceptedAt === null) return true;
  return acceptedAt >= (from ?? -Infinity) && (firstAcceptedAt ?? acceptedAt) <= (until ?? Infinity);
}

/** Every subject that any of the holds names, once. */
export function subjectsNamedBy(holds: readonly Pick<Hold, "scope">[]): Subjects {
  const named = (kind: SubjectKind): string[] => [...new Set(holds.flatMap((hold) => subjectsOf(hold, kind)))];
  return { accounts: named("accounts"), conversations: named("conversations"), records: named("records") };
}
