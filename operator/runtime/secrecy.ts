import { splitKey } from "../../engine/rules/resource.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import type { KindApi } from "./api.ts";

/** A resource's failure as log fields. More people read logs than LegalHolds, and the API server's errors quote names. */
export function loggable({ name: kind, secretAs }: KindApi, key: string, error: unknown): Record<string, string> {
  if (!secretAs) return { resource: key, cause: causeOf(error) };
  const { namespace, name } = splitKey(key);
  const status = (error as { code?: unknown } | undefined)?.code;
  // An answer's body can quote any field of the resource.
  const cause = typeof status === "number" ? `The API server answered ${status}.` : causeOf(error);
  return { kind, namespace, cause: cause.replace(/[\w.-]*\w/g, (word) => (word === name ? secretAs : word)) };
}
