// Planning a query of the catalog costs far more than running it. So one piece of work asks each question once, and many
// policies can share the answers.

import { plannedOnce, type Sql } from "../../../db/database.ts";

/** What has been read of the catalog so far. */
export type Answers = Map<unknown, unknown>;

const answersThrough = new WeakMap<Sql, Answers>();

/** The same connection, through which nothing that `answers` has is read again. */
export function readingCatalogOnce(sql: Sql, answers: Answers = new Map()): Sql {
  const once: Sql = { query: (text, values) => sql.query(text, values) };
  answersThrough.set(once, answers);
  return once;
}

export function answersOf(sql: Sql): Answers {
  return answersThrough.get(sql) ?? new Map();
}

/** The answer that is known under `key`, or else what `read` gives. Callers share it, so none may change it. */
export async function remember<T>(sql: Sql, key: unknown, read: () => Promise<T>): Promise<T> {
  const answers = answersOf(sql);
  if (!answers.has(key)) answers.set(key, await read());
  return answers.get(key) as T;
}

/** `text` must be a fixed statement, and any list in it `opaque`. */
export function readCatalog<Row>(sql: Sql, text: string, values: unknown[] = []): Promise<readonly Row[]> {
  return remember(sql, text + JSON.stringify(values), () => sql.query<Row>(plannedOnce(text), values));
}
