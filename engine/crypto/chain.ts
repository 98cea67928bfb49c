import { keyedHash } from "./hashes.ts";
import type { Keyring } from "./keyring.ts";

export type AuditKind =
  | "receipt"
  | "purge"
  | "move"
  | "policy"
  | "hold"
  | "export"
  | "pause"
  | "resume"
  | "trim"
  | "abandon"
  | "gap"
  | "breaker"
  | "restore"
  | "archive"
  | "minimum"
  | "map"
  | "erasure"
  | "handover";

/** What an audit entry says. */
export interface AuditContent {
  id: number;
  at: number;
  namespace: string;
  kind: AuditKind;
  detail: Record<string, unknown>;
  /** SHA-256 of the packed receipts, in hex. */
  receiptsDigest: string | null;
}

/** An entry's place in the chain. */
export interface Link {
  position: number;
  /** Hold entries up to and including this one. They outlast trimming, and the count shows if one is missing. */
  holdEntries: number;
  previous: string;
  hash: string;
}

export const CHAIN_START: Link = { position: 0, holdEntries: 0, previous: "", hash: "" };

/** Keyed, so that someone who can write to the database cannot forge the rest of the chain. */
export function linkHash(keyring: Keyring, storeId: string, content: AuditContent, link: Omit<Link, "hash">): string {
  const { id, at, namespace, kind, detail, receiptsDigest } = content;
  const place = [storeId, link.position, link.holdEntries, link.previous];
  return keyedHash(keyring, "audit", place, [id, at, namespace, kind, detail, receiptsDigest]).toString("hex");
}

export function nextLink(keyring: Keyring, storeId: string, last: Link, content: AuditContent): Link {
  const holdEntries = last.holdEntries + (content.kind === "hold" ? 1 : 0);
  const link = { position: last.position + 1, holdEntries, previous: last.hash };
  return { ...link, hash: linkHash(keyring, storeId, content, link) };
}

/** Shows that Lapse itself dropped the entries up to a position. */
export function trimProof(keyring: Keyring, storeId: string, through: number): string {
  return keyedHash(keyring, "trim", storeId, through).toString("hex");
}
