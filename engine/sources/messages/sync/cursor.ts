import { z } from "zod";
import { badCursor } from "../conversations.ts";
import type { LogRange } from "./log.sql.ts";

/** Postgres's own rules for a snapshot: `xmin:xmax:` and the transactions in flight between them, in order. */
function isSnapshot(text: string): boolean {
  if (!/^[1-9]\d{0,17}:[1-9]\d{0,17}:([1-9]\d{0,17}(,[1-9]\d{0,17})*)?$/.test(text)) return false;
  const [xmin = 0n, xmax = 0n, ...inFlight] = text.split(/[:,]/).filter(Boolean).map(BigInt);
  const valid = (xid: bigint): boolean => xid % 2n ** 32n !== 0n;
  return (
    valid(xmin) &&
    valid(xmax) &&
    xmin <= xmax &&
    inFlight.every((xid, index) => xid >= (inFlight[index - 1] ?? xmin) && xid < xmax)
  );
}

const snapshot = z.string().refine(isSnapshot);

// Transaction ids repeat after a restore, so each place carries the incarnation that it belongs to.
const cursorSchema = z
  .array(z.tuple([z.string().max(64), z.string().max(64), snapshot, snapshot.nullable(), z.int().min(0)]))
  .max(1024);

/** `to` and `afterSeq` are set only in the middle of a run of pages. */
export interface StorePosition extends LogRange {
  incarnation: string;
}

/** A device's place in each store's log. A store that it has not heard from has none. */
export type Cursor = Map<string, StorePosition>;

export function encodeCursor(cursor: Cursor): string {
  const positions = [...cursor].map(([store, at]) => [store, at.incarnation, at.from, at.to, at.afterSeq]);
  return Buffer.from(JSON.stringify(positions)).toString("base64url");
}

export function decodeCursor(text: string | undefined): Cursor {
  if (!text) return new Map();
  try {
    const positions = cursorSchema.parse(JSON.parse(Buffer.from(text, "base64url").toString()));
    return new Map(
      positions.map(([store, incarnation, from, to, afterSeq]) => [store, { incarnation, from, to, afterSeq }]),
    );
  } catch {
    throw badCursor();
  }
}
