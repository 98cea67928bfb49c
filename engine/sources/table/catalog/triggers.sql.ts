import type { Sql } from "../../../db/database.ts";
import type { Column, Relation } from "./relations.sql.ts";

export interface Trigger {
  name: string;
  /** For one that unlinks large objects: the lo extension's argument, or else the function's source. */
  unlinking: string | null;
}

const EVENTS = { insert: 4, delete: 8, update: 16 };

/** The user's triggers that a write fires, on the table or its partitions. */
export function triggersOn(sql: Sql, { family }: Relation, write: keyof typeof EVENTS): Promise<Trigger[]> {
  return sql.query(
    `SELECT DISTINCT tgname AS name,
            CASE WHEN proname = 'lo_manage' THEN 'OLD.' || convert_from(rtrim(tgargs, '\\x00'), current_setting('server_encoding'))
                 WHEN prosrc ILIKE '%lo\\_unlink%' THEN prosrc END AS unlinking
       FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid
      WHERE tgrelid = ANY($1::oid[]) AND NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgtype & $2 <> 0
        AND pronamespace::regnamespace::text <> 'lapse' ORDER BY 1`,
    [family, EVENTS[write]],
  );
}

export function unlinks({ unlinking }: Trigger, { name, sql }: Column): boolean {
  const fields = [...(unlinking ?? "").toLowerCase().matchAll(/\bold\.("[^"]+"|[\p{L}\d_$]+)/gu)].map(
    ([, field]) => field,
  );
  return [name, sql].some((spelling) => fields.includes(spelling.toLowerCase()));
}
