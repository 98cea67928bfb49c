import type { PurgeFailure, PurgeRequest } from "../../engine/lifecycle/purgeTarget.ts";

export interface Copy {
  id: string;
  key: string;
}

const PLACEHOLDER = /\{(namespace|id|conversationId|mediaId)\}/g;

/** Every key that the templates give. A template gives none for a record that lacks one of its values. */
export function copiesOf({ namespace, items }: PurgeRequest, templates: readonly string[]): Copy[] {
  return items.flatMap(({ id, conversationId, mediaIds = [] }) =>
    templates.flatMap((template) => {
      if (template.includes("{conversationId}") && conversationId === undefined) return [];
      return (template.includes("{mediaId}") ? mediaIds : [undefined]).map((mediaId) => {
        const values: Record<string, string | undefined> = { namespace, id, conversationId, mediaId };
        // One pass with a function: neither a placeholder nor a `$&` inside an id is expanded.
        return { id, key: template.replace(PLACEHOLDER, (_, name: string) => values[name] ?? "") };
      });
    }),
  );
}

/** A record has failed if any of its keys has a cause. */
export function failureOf(copies: Copy[], causeByKey: ReadonlyMap<string, string>): PurgeFailure | undefined {
  if (causeByKey.size === 0) return undefined;
  const failedIds = new Set(copies.filter(({ key }) => causeByKey.has(key)).map(({ id }) => id));
  return { failedIds: [...failedIds], cause: [...new Set(causeByKey.values())].join(", ") };
}
