// The tables of a second tenant, whose rules keep changing.
import { asSuperuser, query } from "../../support/postgres.ts";
import type { Table } from "../checker/ledgerHistory.ts";
import { resourceOf } from "../resources.ts";
import { LEDGER, type World } from "../world.ts";

export const UNDO_FOR = 6000;
const PARTITION = 5000;
const PARTITIONS = 50;

/** What each table's policy has, besides its age. */
const FIELDS: Record<Table, object> = {
  note: { condition: "is_done AND length(id) > 0" },
  contact: { clear: { text: "" } },
  upload: { purgeId: "id", undoFor: `${UNDO_FOR / 1000}s` },
  metric: { dropPartitions: true },
  profile: {},
  // It has no trigger, so its windows are deleted before the verdict is asked.
  visit: {},
};
export const TABLES = Object.keys(FIELDS) as Table[];

export function policyOf(table: Table, age: number, suspend = false) {
  const subjects = { accounts: ["owner"] };
  return resourceOf(LEDGER, "RetentionPolicy", table, {
    table: { name: table, clock: { column: "at" }, maxAge: `${age / 1000}s`, subjects, ...FIELDS[table] },
    ...(table === "upload" && { purge: ["files"] }),
    erasure: table === "note" || table === "contact",
    guard: { maxPercent: 100 },
    suspend,
  });
}

const COLUMNS = "id text, at timestamptz NOT NULL, owner text NOT NULL, is_done boolean NOT NULL, text text NOT NULL";

const witness = (table: Table, operation: string) =>
  `CREATE TRIGGER witness_${operation} AFTER ${operation} ON ${table} FOR EACH ROW EXECUTE FUNCTION ledger_witness('${table}')`;

/** Postgres itself notes each change to these tables, and each partition that is dropped. */
const WITNESSES = `CREATE TABLE ledger_witness (name text, operation text, id text, text text, at timestamptz);
  CREATE FUNCTION ledger_witness() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.ledger_witness VALUES (TG_ARGV[0], TG_OP, coalesce(OLD.id, NEW.id), NEW.text, clock_timestamp());
    RETURN NULL;
  END $$;
  ${["note", "contact", "upload", "metric"].map((table: Table) => witness(table, "DELETE")).join(";")};
  ${witness("contact", "UPDATE")}; ${witness("upload", "INSERT")};
  CREATE FUNCTION witness_drop() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.ledger_witness SELECT 'metric', 'DROP', object_name, NULL, clock_timestamp()
      FROM pg_event_trigger_dropped_objects() WHERE object_type = 'table' AND object_name LIKE 'metric%';
  END $$`;

/** Returns a function that names the partition for a clock. */
export async function createTables(world: World) {
  const first = Date.now() - PARTITION;
  const bound = (index: number) => new Date(first + index * PARTITION).toISOString();
  const partitions = Array.from(
    { length: PARTITIONS },
    (_, index) =>
      `CREATE TABLE metric_${index} PARTITION OF metric FOR VALUES FROM ('${bound(index)}') TO ('${bound(index + 1)}')`,
  );
  const tables = TABLES.map((table) =>
    table === "metric"
      ? `CREATE TABLE metric (${COLUMNS}, PRIMARY KEY (id, at)) PARTITION BY RANGE (at); CREATE INDEX ON metric (at)`
      : `CREATE TABLE ${table} (${COLUMNS}, PRIMARY KEY (id)); CREATE INDEX ON ${table} (at); CREATE INDEX ON ${table} (owner)`,
  );
  await query(world.storeUrl(), [...tables, ...partitions, WITNESSES].join(";"));
  await query(
    asSuperuser(world.storeUrl()),
    "CREATE EVENT TRIGGER witness ON sql_drop EXECUTE FUNCTION witness_drop()",
  );
  return (clock: number) => `metric_${Math.floor((clock - first) / PARTITION)}`;
}
