import pg from "pg";
import { one, type Sql } from "./database.ts";

const KEEPS_SOMETHING = `EXISTS (SELECT FROM lapse.holds WHERE released_at IS NULL) OR EXISTS (SELECT FROM lapse.minimums WHERE released_at IS NULL)
    OR EXISTS (SELECT FROM lapse.namespaces WHERE unreadable_holds <> '{}')`;

export const STILL_KEEPS = "A hold or a minimum is in force, or waits to be. Release it first.";

export interface Remains {
  keepsSomething: boolean;
  /** Lapse's role. */
  owner: string;
  protectedTables: string[];
  /** The application's own objects that a drop would take too. */
  dependents: string[];
  /** What ends with Lapse, by what it is called. */
  counts: Record<string, number>;
}

export function describeRemains(sql: Sql, schemas: readonly string[]): Promise<Remains> {
  const own = "(SELECT oid FROM pg_namespace WHERE nspname = ANY($1))";
  return one(
    sql,
    `SELECT ${KEEPS_SOMETHING} AS "keepsSomething", (SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'lapse') AS owner,
            ARRAY(SELECT DISTINCT (pg_identify_object('pg_class'::regclass, tgrelid, 0)).identity FROM pg_trigger
                   WHERE tgfoid = 'lapse.keep_held_row'::regproc AND tgparentid = 0 ORDER BY 1) AS "protectedTables",
            ARRAY(SELECT DISTINCT type || ' ' || identity FROM pg_depend, pg_identify_object(classid, objid, objsubid)
                   WHERE deptype = 'n' AND refobjid IN (SELECT oid FROM pg_class WHERE relnamespace IN ${own} UNION ALL SELECT oid FROM pg_type WHERE typnamespace IN ${own}
                                                        UNION ALL SELECT oid FROM pg_proc WHERE pronamespace IN ${own} AND proname <> 'keep_held_row')
                     AND identity !~ ('(^| )(' || array_to_string($1::text[], '|') || ')[.]') ORDER BY 1) AS dependents,
            json_build_object('entries of the audit log', (SELECT count(*) FROM lapse.audit), 'messages', (SELECT count(*) FROM lapse.messages),
              'external ids', (SELECT count(*) FROM lapse.externals), 'undo copies', (SELECT count(*) FROM lapse.undo_copies),
              'rows in archive files, which would stay and never expire', (SELECT coalesce(sum(records), 0) FROM lapse.archive_bundles),
              'purges that are still owed', (SELECT count(*) FROM lapse.tombstones),
              'open erasures', (SELECT count(*) FROM lapse.erasures WHERE accounts IS NOT NULL)) AS counts`,
    [schemas],
  );
}

/** Whether the keys in this database include those of another store. */
export async function hasOthersKeys(sql: Sql, store: string): Promise<boolean> {
  const text = "SELECT FROM lapse_keys.keys WHERE split_part(store, '/', 1) <> $1 LIMIT 1";
  return (await sql.query(text, [store])).length > 0;
}

/** One transaction. It looks for holds again, since one may be placed before it is run. */
export function uninstallStatements(schemas: readonly string[]): string[] {
  return [
    "BEGIN ISOLATION LEVEL READ COMMITTED;",
    "SET LOCAL lock_timeout = 500;",
    "LOCK TABLE lapse.holds, lapse.minimums, lapse.namespaces IN SHARE MODE;",
    `DO $$ BEGIN IF ${KEEPS_SOMETHING}\n  THEN RAISE ${pg.escapeLiteral(STILL_KEEPS)}; END IF; END $$;`,
    "DROP FUNCTION lapse.keep_held_row() CASCADE;",
    `DROP SCHEMA IF EXISTS ${schemas.join(", ")} CASCADE;`,
    "COMMIT;",
  ];
}
