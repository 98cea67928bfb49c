import { DAY } from "../../engine/rules/duration.ts";

/** The model's own account of a message, kept apart from the engine's verdict. */
export interface Expected {
  id: string;
  text: string;
  kind: "plain" | "send" | "read" | "once";
  ttl: number;
  sender: string;
  recipients: string[];
  sentAt: number;
  openedAt: Map<string, number>;
  savedBy: Set<string>;
  deleted?: boolean;
}

/** Holds play no part: participants cannot tell that there is one. */
export function hiddenFrom(message: Expected, account: string): number {
  const { kind, ttl, sentAt, recipients, openedAt } = message;
  if (message.deleted || ![message.sender, ...recipients].includes(account)) return -Infinity;
  if (message.savedBy.size > 0) return Infinity;
  const allOpenedAt = Math.max(...recipients.map((recipient) => openedAt.get(recipient) ?? Infinity));
  const ends = {
    plain: Infinity,
    send: sentAt + ttl,
    read: (openedAt.get(account) ?? allOpenedAt) + ttl,
    once: allOpenedAt,
  };
  return Math.min(sentAt + 31 * DAY, ends[kind]);
}
