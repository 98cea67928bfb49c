import type { PurgeFailure, PurgeRequest } from "../../engine/expiry/purgeTarget.ts";
import { keysOf } from "../../engine/rules/keyTemplate.ts";

export interface Copy {
  id: string;
  key: string;
}

export function copiesOf({ namespace, items }: PurgeRequest, templates: readonly string[]): Copy[] {
  return items.flatMap((item) => keysOf(templates, namespace, item).map((key) => ({ id: item.id, key })));
}

/** A record has failed if any of its keys has a cause. */
export function failureOf(copies: Copy[], causeByKey: ReadonlyMap<string, string>): PurgeFailure | undefined {
  if (causeByKey.size === 0) return undefined;
  const failedIds = new Set(copies.filter(({ key }) => causeByKey.has(key)).map(({ id }) => id));
  return { failedIds: [...failedIds], cause: [...new Set(causeByKey.values())].join(", ") };
}
