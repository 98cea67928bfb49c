// Spells generated tables and rows as SQL.

import pg from "pg";
import { copiedColumns, isDeclared, keyColumns, type Link, linkColumns, type Table } from "./schemas.ts";

export type Values = Record<string, unknown>;

function literal(value: unknown): string {
  if (value === null) return "NULL";
  return pg.escapeLiteral(typeof value === "object" ? JSON.stringify(value) : String(value));
}

export const insertSql = ({ name }: Table, values: Values) =>
  `INSERT INTO ${name} (${Object.keys(values).join(", ")}) VALUES (${Object.values(values).map(literal).join(", ")});`;

/** A history has no `id`, so rows are picked by their marker. */
export function updateSql({ name }: Table, { note }: Values, values: Values) {
  const settings = Object.entries(values).map(([column, value]) => `${column} = ${literal(value)}`);
  return `UPDATE ${name} SET ${settings.join(", ")} WHERE note = ${literal(note)};`;
}

export const deleteSql = ({ name }: Table, { note }: Values) => `DELETE FROM ${name} WHERE note = ${literal(note)};`;

function linkDefinitions(link: Link): string[] {
  const type = link.identifier ? "text" : ({ text: "text", json: "jsonb" }[link.style] ?? link.parent.keyType);
  return linkColumns(link).map((column, index) => `${column} ${index === 0 ? type : "text"}`);
}

function foreignKeySql({ name }: Table, link: Link): string {
  return `ALTER TABLE ${name}${link.style === "partition" ? "_north" : ""} ADD FOREIGN KEY (${linkColumns(link)}) REFERENCES ${link.parent.name}${link.style === "cascade" ? " ON DELETE CASCADE" : ""};`;
}

function triggerSql(history: Table, schema: string): string[] {
  const { source, timing } = history.copies;
  const pairs = copiedColumns(history);
  const copied =
    timing === "statement" ? `${pairs.map(([, from]) => from)} FROM gone` : pairs.map(([, from]) => `OLD.${from}`);
  const run = `EXECUTE FUNCTION ${history.name}();`;
  const triggers = {
    row: [`CREATE TRIGGER history AFTER UPDATE OR DELETE ON ${source.name} FOR EACH ROW ${run}`],
    deferred: [
      `CREATE CONSTRAINT TRIGGER history AFTER UPDATE OR DELETE ON ${source.name} INITIALLY DEFERRED FOR EACH ROW ${run}`,
    ],
    statement: ["UPDATE", "DELETE"].map(
      (event) => `CREATE TRIGGER history_${event} AFTER ${event} ON ${source.name} REFERENCING OLD TABLE gone ${run}`,
    ),
  };
  return [
    `CREATE FUNCTION ${history.name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO ${schema}.${history.name} (${pairs.map(([to]) => to)}) SELECT ${copied}; RETURN NULL; END $$;`,
    ...triggers[timing],
  ];
}

export function createSql(table: Table, schema: string): string[] {
  const { name, role, isPartitioned, hasPrimaryKey, seller, copies } = table;
  const links = [...table.links, ...(table.home ? [table.home] : [])];
  const columns = [
    copies ? hasPrimaryKey && "seq serial PRIMARY KEY" : `id ${table.keyType}`,
    isPartitioned && "region text",
    "note text",
    role === "person" && "email text, handle text",
    role === "child" && "at timestamptz DEFAULT now()",
    copies?.source.role === "person" && "contact text",
    seller && `seller ${seller.keyType} REFERENCES ${seller.name}`,
    ...links.flatMap(linkDefinitions),
    !copies && hasPrimaryKey && `PRIMARY KEY (${keyColumns(table)})`,
  ];
  const partitions = [
    `CREATE TABLE ${name}_north PARTITION OF ${name} FOR VALUES IN ('north');`,
    `CREATE TABLE ${name}_rest PARTITION OF ${name} DEFAULT;`,
  ];
  return [
    `CREATE TABLE ${name} (${columns.filter(Boolean).join(", ")})${isPartitioned ? " PARTITION BY LIST (region)" : ""};`,
    ...(isPartitioned ? partitions : []),
    ...links.filter(isDeclared).map((link) => foreignKeySql(table, link)),
    ...(copies ? triggerSql(table, schema) : []),
  ];
}
