import type { z } from "zod";
import { keyOf, type ResourceName, splitKey } from "../../engine/rules/resource.ts";
import type { KindApi } from "../runtime/api.ts";

// A rule backup is the operator's own record of a rule, outside the stores. It outlives both a restore and the resource.

/** The name of a rule's backup, as `namespace/prefix:name`. Its second part is also the rule's flag in a store. */
export function backupKey({ backupPrefix = "" }: KindApi, { namespace, name }: ResourceName): string {
  return `${namespace}/${backupPrefix}${name}`;
}

/** The keys of the resources of this kind that these backups belong to. */
export function resourceKeys({ backupPrefix }: KindApi, backupKeys: Iterable<string>): string[] {
  return [...backupKeys].map(splitKey).flatMap(({ namespace, name }) => {
    const prefix = name.slice(0, name.indexOf(":") + 1);
    return prefix === backupPrefix ? keyOf({ namespace, name: name.slice(prefix.length) }) : [];
  });
}

/** Undefined if there is no backup, or it is damaged. */
export function parseBackup<T>(schema: z.ZodType<T>, text: string | undefined): T | undefined {
  try {
    return schema.parse(JSON.parse(text ?? ""));
  } catch {
    return undefined;
  }
}
