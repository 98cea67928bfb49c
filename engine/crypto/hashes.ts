import { createHmac, hash } from "node:crypto";
import { aboutFields } from "../rules/about.ts";
import type { Keyring } from "./keyring.ts";

/** JSON with its keys in order and its nulls left out, as the API server prunes them everywhere but in `clear`. */
export function canonicalJson(value: unknown): string {
  return JSON.stringify(value, (key, inner: unknown) => {
    if (inner === null || typeof inner !== "object" || Array.isArray(inner)) return inner;
    const entries = Object.entries(inner).filter(([, field]) => field !== null || key === "clear");
    return Object.fromEntries(entries.sort(([first], [second]) => (first < second ? -1 : 1)));
  });
}

export function sha256(value: unknown): string {
  return hash("sha256", canonicalJson(value));
}

/** What the `lapse.dev/approve` annotation must say. It covers the spec as written, less the fields that only describe it. */
export function approvalDigest(namespace: string, name: string, spec: unknown): string {
  const deciding = Object.entries(spec ?? {}).filter(([field]) => !(field in aboutFields));
  return `sha256-${sha256([namespace, name, Object.fromEntries(deciding)]).slice(0, 32)}`;
}

/** A keyed hash of `parts`. Each use names its own `purpose`, so that no value can stand in for another. */
export function keyedHash(keyring: Keyring, purpose: string, ...parts: unknown[]): Buffer {
  return createHmac("sha256", Buffer.from(keyring.hashKey, "base64"))
    .update(canonicalJson([purpose, ...parts]))
    .digest();
}
