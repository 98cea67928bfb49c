import { query } from "./postgres.ts";

/** Has Postgres itself note when each row of a table is deleted, so that a check need not take Lapse's word. */
export async function witnessDeletes(url: string, table: string) {
  await query(
    url,
    `CREATE TABLE public.witness (id text, at float8);
     CREATE FUNCTION public.witness() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
       INSERT INTO public.witness SELECT id::text, floor(date_part('epoch', clock_timestamp()) * 1000) FROM gone;
       RETURN NULL;
     END $$;
     CREATE TRIGGER witness AFTER DELETE ON ${table} REFERENCING OLD TABLE AS gone EXECUTE FUNCTION public.witness()`,
  );
  return async () =>
    new Map<string, number>((await query(url, "SELECT id, at FROM public.witness")).map(({ id, at }) => [id, at]));
}
