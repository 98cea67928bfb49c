// The oracle imports nothing, so that a fault in Lapse's own rules cannot hide in it too.

export const MAX_AGE_SECONDS = 10;

export interface Line {
  sender: string;
  recipient: string;
  time: number;
}

export interface Observed extends Line {
  ttlSeconds: number | undefined;
  /** The player's clock, before the request and after its answer. */
  askedAt: number;
  answeredAt: number;
  createdAt: number;
  expiresAt: number;
  rowDeletedAt: number | undefined;
  keyDeletedAt: number | undefined;
}

export function parseTrace(text: string): Line[] {
  const lines = text.split(/\r\n?|\n/).flatMap((line, index) => {
    if (/^\s*(#|$)/.test(line)) return [];
    const [, sender, recipient, time] = /^\s*(\S+)\s+(\S+)\s+(\d+(?:\.\d+)?)\s*$/.exec(line) ?? [];
    if (!time) throw new Error(`Line ${index + 1} is not "sender recipient unixtime".`);
    return { sender, recipient, time: Number(time) };
  });
  if (lines.length === 0) throw new Error("The trace has no messages.");
  return lines.sort((first, second) => first.time - second.time);
}

function percentiles(lags: number[]) {
  const sorted = lags.toSorted((first, second) => first - second);
  const at = (share: number) => sorted[Math.ceil(sorted.length * share) - 1] ?? 0;
  return { p50: at(0.5), p99: at(0.99), max: at(1) };
}

/** Says what should have happened to each message, and counts where something else did. Lags are in milliseconds. */
export function judge(messages: Observed[], heldAccounts: Set<string>, releaseAskedAt: number) {
  const faults = { early: 0, heldLost: 0, left: 0, wrongDeadline: 0 };
  const lags = { unheld: [] as number[], released: [] as number[] };
  for (const message of messages) {
    const { createdAt, rowDeletedAt = Infinity, keyDeletedAt = Infinity } = message;
    const deadline = createdAt + 1000 * (message.ttlSeconds ?? MAX_AGE_SECONDS);
    const held = heldAccounts.has(message.sender) || heldAccounts.has(message.recipient);
    const [first, last] = [Math.min(rowDeletedAt, keyDeletedAt), Math.max(rowDeletedAt, keyDeletedAt)];
    if (message.expiresAt !== deadline || createdAt < message.askedAt || createdAt > message.answeredAt)
      faults.wrongDeadline++;
    if (first < deadline) faults.early++;
    if (held && first < releaseAskedAt) faults.heldLost++;
    if (last === Infinity) faults.left++;
    else if (held) lags.released.push(last - Math.max(deadline, releaseAskedAt));
    else lags.unheld.push(last - deadline);
  }
  return {
    messages: messages.length,
    held: lags.released.length,
    faults,
    lag: percentiles(lags.unheld),
    lagAfterRelease: percentiles(lags.released),
  };
}
