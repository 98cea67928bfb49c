// How a shared row stores a delete: the message's id, the deadline as a 64-bit float, and the reason.
import { dashed } from "../../../rules/uuid.ts";
import type { SyncEvent } from "../../wire.ts";

type DeleteReason = Extract<SyncEvent, { type: "message.delete" }>["reason"];

export type LoggedDelete = [type: "delete", id: string, at: number, reason: DeleteReason];

const [TIME_AT, REASON_AT] = [16, 24];
export const DELETE_BYTES = 25;

/** A reason is stored as its place here, so a new one goes last. */
const REASONS = ["expired", "viewed", "deleted", "left"] as const;

export function packDelete([, id, at, reason]: LoggedDelete, into: Buffer): void {
  // By hand, since taking the dashes out for Buffer's own decoder costs three times as much.
  for (let byte = 0, char = 0; byte < TIME_AT; byte++, char += 2) {
    if (id[char] === "-") char++;
    into[byte] = (hexDigit(id.charCodeAt(char)) << 4) | hexDigit(id.charCodeAt(char + 1));
  }
  into.writeDoubleBE(at, TIME_AT);
  into[REASON_AT] = REASONS.indexOf(reason);
}

function hexDigit(code: number): number {
  return (code & 15) + 9 * (code >> 6);
}

export function unpackDelete(packed: Buffer): LoggedDelete {
  const id = dashed(packed.toString("hex", 0, TIME_AT));
  return ["delete", id, packed.readDoubleBE(TIME_AT), REASONS[packed.readUInt8(REASON_AT)] ?? "expired"];
}
