// The API server's rules for editing a hold. They tell an author at once what the store would ignore anyway, since it
// keeps the union of all it was told. Each stands on a required parent: a rule on a removed field is never run.

interface CelRule {
  rule: string;
  message: string;
}

// Finding every old subject in the new list is quadratic, and a rule may cost a million steps. The estimate goes by
// maxItems unless the loop is over literals, so two loops of 30 give the indexes of the first 900 subjects.
const SIDE = 30;
const INDEXES = `[${Array.from({ length: SIDE }, (_, index) => index).join(",")}]`;

function keepsSubjects(kind: string): CelRule {
  const [before, after] = [`oldSelf.${kind}`, `self.${kind}`];
  const index = `a * ${SIDE} + b`;
  const affordable = `size(${before}) <= ${SIDE ** 2} && size(${before}) * size(${after}) <= ${SIDE ** 4}`;
  const exact = `${INDEXES}.all(a, ${INDEXES}.all(b, ${index} >= size(${before}) || ${before}[${index}] in ${after}))`;
  const compared = `${affordable} ? ${exact} : size(${after}) >= size(${before})`;
  const kept = `has(${after}) && (${after} == ${before} || (${compared}))`;
  return {
    rule: `(has(self.all) && self.all) || !has(${before}) || size(${before}) == 0 || (${kept})`,
    message: `a hold is never narrowed: keep each of its ${kind} as it was written, or create another hold and release this one`,
  };
}

export function subjectTransitions(kinds: readonly string[]): CelRule[] {
  const keepsAll = {
    rule: "!has(oldSelf.all) || !oldSelf.all || (has(self.all) && self.all)",
    message: "a hold is never narrowed: keep all: true, or create another hold and release this one",
  };
  // Comparing each person would cost more than a rule may.
  const keepsPeople = {
    rule: "(has(self.all) && self.all) || !has(oldSelf.people) || (has(self.people) ? size(self.people) : 0) >= size(oldSelf.people)",
    message: "a hold is never narrowed: keep each of its people, or create another hold and release this one",
  };
  return [keepsAll, ...kinds.map(keepsSubjects), keepsPeople];
}

/** What a date stands for at each end of a window: its day begins first at +14:00, and ends last at -12:00. */
export const WHOLE_DAY = { from: "T00:00:00+14:00", until: "T23:59:59.999-12:00" };

export function boundInCel(field: string, end: keyof typeof WHOLE_DAY): string {
  return `timestamp(size(${field}) == 10 ? ${field} + '${WHOLE_DAY[end]}' : ${field}.upperAscii())`;
}

function keepsBound(bound: keyof typeof WHOLE_DAY, comparison: string, direction: string): CelRule {
  const isSet = (spec: string): string => `(has(${spec}.window) && has(${spec}.window.${bound}))`;
  return {
    rule: `!${isSet("self")} || (${isSet("oldSelf")} && ${boundInCel(`self.window.${bound}`, bound)} ${comparison} ${boundInCel(`oldSelf.window.${bound}`, bound)})`,
    message: `a hold is never narrowed: window.${bound} can only move ${direction} or be removed`,
  };
}

export const SPEC_TRANSITIONS: CelRule[] = [
  keepsBound("from", "<=", "earlier"),
  keepsBound("until", ">=", "later"),
  {
    rule: "!has(oldSelf.release) || (has(self.release) && self.subjects == oldSelf.subjects)",
    message: "a release is final: create another hold",
  },
];
