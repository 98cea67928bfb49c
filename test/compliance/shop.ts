import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { tableTenant } from "../sources/table/tables.ts";
import type { Lapse } from "../support/lapse.ts";

export const [ANNA, BO] = ["anna@example.com", "bo@example.com"];

/** In each table row 1 is Anna's and row 2 is Bo's. Employee 1 is neither. */
const SCHEMA = `
  CREATE TABLE address (id int PRIMARY KEY, street text); INSERT INTO address VALUES (1, 'Anna Street'), (2, 'Bo Street');
  CREATE TABLE customer (id int PRIMARY KEY, email text, name text, address_id int REFERENCES address);
  INSERT INTO customer VALUES (1, '${ANNA}', 'Anna', 1), (2, '${BO}', 'Bo', 2);
  CREATE TABLE employee (id int PRIMARY KEY, email text); INSERT INTO employee VALUES (1, 'eve@example.com');
  CREATE TABLE invoice (id int PRIMARY KEY, customer_id int REFERENCES customer, sold_by int DEFAULT 1 REFERENCES employee, at timestamptz DEFAULT now());
  INSERT INTO invoice VALUES (1, 1), (2, 2);
  CREATE TABLE line (id int PRIMARY KEY, invoice_id int REFERENCES invoice ON DELETE CASCADE, at timestamptz DEFAULT now()); INSERT INTO line VALUES (1, 1), (2, 2);
  CREATE TABLE remark (id int, line int, at timestamptz DEFAULT now()); INSERT INTO remark VALUES (1, 1), (2, 2);
  CREATE TABLE payment (id int, customer_id int, month int) PARTITION BY LIST (month);
  CREATE TABLE june PARTITION OF payment FOR VALUES IN (6); CREATE TABLE july PARTITION OF payment DEFAULT;
  ALTER TABLE june ADD FOREIGN KEY (customer_id) REFERENCES customer; INSERT INTO payment VALUES (1, 1, 7), (2, 2, 6);
  CREATE TABLE newsletter (id int PRIMARY KEY, recipient text, at timestamptz DEFAULT now()); INSERT INTO newsletter VALUES (1, ' ANNA@example.com\u00a0'), (2, '${BO}');
  CREATE TABLE event (id int PRIMARY KEY, payload jsonb, at timestamptz DEFAULT now());
  INSERT INTO event VALUES (1, '{"user": {"id": 1}, "qty": 2}'), (2, '{"user": {"id": 2}, "qty": 1}');
  CREATE TABLE track (id int PRIMARY KEY, name text);`;

export const OWNED = ["address", "customer", "event", "invoice", "line", "newsletter", "payment", "remark"];
export const by = (link: object, erase: unknown = "delete") => ({ belongsTo: [link], erase });

export const MAP = {
  people: {
    customer: { table: "~.customer", identifiers: { email: "email" } },
    employee: { table: "~.employee", identifiers: { email: "email" } },
  },
  tables: {
    "~.customer": { erase: "delete" },
    "~.employee": { erase: { keep: "The personnel system has its own rules" } },
    "~.address": by({ referencedBy: "~.customer.address_id" }),
    "~.invoice": by({ column: "customer_id" }),
    "~.line": by({ column: "invoice_id" }),
    "~.remark": by({ column: "line", references: "~.line.id" }),
    "~.payment": by({ column: "customer_id" }),
    "~.newsletter": by({ column: "recipient", identifier: "email" }),
    "~.event": by({ column: "payload", path: "user.id", references: "~.customer.id" }),
    "~.track": { personal: false },
  },
};

export const mapWith = (tables: object) => ({ ...MAP, tables: { ...MAP.tables, ...tables } });

export async function openShop(lapse: Lapse, more = "") {
  const tenant = await tableTenant(lapse, SCHEMA + more);
  const short = (table: string) => table.replace(`${tenant.namespace}.`, "");
  return {
    ...tenant,
    /** A policy with no subjects, under which a row is due once its `at` is old. */
    age: (table: string, rest = {}) =>
      tenant.expire({ name: `~.${table}`, subjects: undefined, ...rest }, { name: table }),
    /** The tables that have the row with this id. */
    async having(id: number) {
      const selects = OWNED.map((table) => `SELECT '${table}' AS name FROM ${table} WHERE id = ${id}`);
      return (await tenant.sql(selects.join(" UNION ALL "))).map(({ name }) => name);
    },
    async certificate(name = "dsr") {
      const certificate = JSON.parse((await tenant.cli("erasure", "certificate", name)).stdout);
      return { ...certificate, of: Object.fromEntries(certificate.places.map((place) => [short(place.table), place])) };
    },
    /** Runs a command that exports, and lists its rows as "table id". */
    async exported(...args: string[]) {
      const out = join(lapse.folder, randomBytes(4).toString("hex"));
      const result = await tenant.cli(...args, "--out", out);
      if (result.code !== 0) throw new Error(result.output);
      const lines = readFileSync(join(out, "records-0001.jsonl"), "utf8")
        .split("\n")
        .filter(Boolean)
        .map((line) => JSON.parse(line));
      const rows = lines
        .flatMap((line) => [line, ...(line.dependents ?? [])])
        .filter(({ table }) => table)
        .map(({ table, row }) => `${short(table)} ${row.id}`);
      return {
        out,
        lines,
        rows: [...new Set(rows)].sort(),
        manifest: JSON.parse(readFileSync(join(out, "manifest.json"), "utf8")),
      };
    },
  };
}
