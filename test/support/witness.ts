import { query } from "./postgres.ts";

/**
 * Has Postgres itself note when each row of these tables is deleted, under the table's key, so that a check need not take
 * Lapse's word. With `lingerSeconds` each delete waits before its commit, so that a fault can be aimed into a batch.
 */
export async function witnessDeletes(url: string, tables: Record<string, string>, lingerSeconds = 0) {
  const triggers = Object.entries(tables).map(
    ([source, table]) => `CREATE TRIGGER witness AFTER DELETE ON ${table} REFERENCING OLD TABLE AS gone
      FOR EACH STATEMENT EXECUTE FUNCTION public.witness('${source}')`,
  );
  await query(
    url,
    `CREATE TABLE public.witness (source text, id text, at timestamptz);
     CREATE FUNCTION public.witness() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
       INSERT INTO public.witness SELECT TG_ARGV[0], id::text, clock_timestamp() FROM gone;
       IF FOUND THEN PERFORM pg_sleep(${lingerSeconds}); END IF;
       RETURN NULL;
     END $$; ${triggers.join(";")}`,
  );
  return async () => {
    const rows = await query(url, "SELECT id, floor(date_part('epoch', at) * 1000) AS at FROM public.witness");
    return new Map<string, number>(rows.map(({ id, at }) => [id, at]));
  };
}
