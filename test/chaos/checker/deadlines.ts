// The manual's rules for deadlines, worked out again from what the clients were told.
import type { Call, DatedRecord, SentMessage, Span, Subject } from "./history.ts";

/** A commit can land a moment after its connection has failed. */
const STRAGGLER = 1000;

/** A record's deadline is no sooner than `earliest` and no later than `latest`. They differ by what is in doubt. */
export interface Bounds {
  earliest: number;
  latest: number;
}

export function isLost(call: Span, lost: Span[]) {
  return lost.some(({ from, until }) => call.until + STRAGGLER >= from && call.from <= until);
}

export const surely = (call: Call | undefined, lost: Span[]) => call?.outcome === "done" && !isLost(call, lost);
const maybe = (call: Call | undefined) => call !== undefined && call.outcome !== "refused";

export function boundsOf(record: Subject, lost: Span[]): Bounds {
  return record.source === "messages" ? messageBounds(record, lost) : datedBounds(record, lost);
}

/** The policy's own age is longer than any run, so only timers end a message. */
function messageBounds({ createdAt, timer, opened, saved, unsaved, deleted }: SentMessage, lost: Span[]): Bounds {
  const fixed = timer?.startsOn === "send" ? createdAt + timer.milliseconds : Infinity;
  let [earliest, latest] = [fixed, fixed];
  if (timer?.startsOn === "read") {
    if (maybe(opened)) earliest = opened.from + timer.milliseconds;
    if (surely(opened, lost)) latest = opened.until + timer.milliseconds;
  }
  if (surely(saved, lost)) earliest = maybe(unsaved) ? Math.max(fixed, unsaved.from) : Infinity;
  if (maybe(saved)) latest = surely(unsaved, lost) ? Math.max(fixed, unsaved.until) : Infinity;
  if (maybe(deleted)) earliest = Math.min(earliest, deleted.from);
  if (surely(deleted, lost)) latest = Math.min(latest, deleted.until);
  return { earliest, latest };
}

function datedBounds({ accepted, deadline, moved }: DatedRecord, lost: Span[]): Bounds {
  const possible = [...(surely(moved, lost) ? [] : [deadline]), ...(maybe(moved) ? [moved.deadline] : [])];
  return { earliest: Math.min(...possible), latest: Math.max(...possible, (moved ?? accepted).until) };
}
