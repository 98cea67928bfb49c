// Spells generated tables as a DataMap.

import { IDENTIFIERS, keyColumns, type Link, linkColumns, type Table } from "./schemas.ts";

/** What `clear` leaves in the columns that have markers. */
export function clearedValues({ role, links }: Table, id: unknown) {
  const identifying = links.filter(({ identifier }) => identifier).map(({ column }) => [column, null]);
  return {
    note: null,
    ...Object.fromEntries(identifying),
    ...(role === "person" && { email: `erased-${id}`, handle: null }),
  };
}

function eraseOf(table: Table) {
  if (table.erase !== "clear") return table.erase === "keep" ? { keep: "Another system's rules" } : "delete";
  const computed = table.role === "person" && { email: { expression: "'erased-' || id" } };
  return { clear: { ...clearedValues(table, undefined), ...computed } };
}

const oneOrList = (names: string[]) => (names.length === 1 ? names[0] : names);

function belongsTo(link: Link, schema: string) {
  const { parent, style, identifier } = link;
  const column = oneOrList(linkColumns(link));
  if (identifier) return { column, identifier };
  if (style === "declared" || style === "cascade" || style === "partition") return { column };
  const references = oneOrList(keyColumns(parent).map((key) => `${schema}.${parent.name}.${key}`));
  return { column, references, ...(style === "json" && { path: "user.id" }) };
}

export function mapOf(tables: Table[], schema: string) {
  const identifiers = Object.fromEntries(IDENTIFIERS.map((name) => [name, name]));
  const people = tables.filter(({ role }) => role === "person");
  const entryOf = (table: Table) => {
    const residents = people.filter(({ home }) => home?.parent === table);
    const links = [
      ...table.links.map((link) => belongsTo(link, schema)),
      ...residents.map(({ name }) => ({ referencedBy: `${schema}.${name}.home_id` })),
    ];
    return { ...(links.length > 0 && { belongsTo: links }), erase: eraseOf(table) };
  };
  return {
    people: Object.fromEntries(people.map(({ name }) => [name, { table: `${schema}.${name}`, identifiers }])),
    tables: Object.fromEntries(tables.map((table) => [`${schema}.${table.name}`, entryOf(table)])),
  };
}
