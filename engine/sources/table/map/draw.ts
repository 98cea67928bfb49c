import type { Snapshot } from "../../../db/store.ts";
import type { MapNode } from "../../../expiry/reporting.ts";
import type { Erase } from "../../../rules/dataMap.ts";
import { namesInWords } from "../../../rules/sqlName.ts";
import type { Belonging, MappedTable } from "../plan/plan.ts";
import { readMap } from "./read.ts";

export async function drawMap({ store, rules }: Snapshot): Promise<MapNode[]> {
  const { tables = [] } = (await store.database.transaction((tx) => readMap(tx, rules))) ?? {};
  const nodeOf = (mapped: MappedTable, link: string): MapNode => ({
    table: mapped.table.sql,
    link,
    erase: eraseInWords(mapped.erase),
    children: tables.flatMap((child) =>
      child.links.flatMap((each) => (each.parent?.mapped === mapped ? nodeOf(child, linkInWords(each)) : [])),
    ),
  });
  return [
    ...tables.flatMap((mapped) => (mapped.person ? nodeOf(mapped, personInWords(mapped.person)) : [])),
    ...tables.flatMap((mapped) =>
      mapped.links.flatMap((link) => (link.parent ? [] : nodeOf(mapped, linkInWords(link)))),
    ),
  ];
}

function personInWords({ key, identifiers }: NonNullable<MappedTable["person"]>): string {
  return `Each row is one ${key.identifier}, known by ${namesInWords([key, ...identifiers].map(({ column }) => column.name))}`;
}

function linkInWords({ column, identifier, parent, isReversed }: Belonging): string {
  if (isReversed) return `Referred to by \`${parent?.column.name}\``;
  const own = `By \`${[column.name, ...(column.path ?? [])].join(".")}\``;
  return identifier ? `${own}, which has a person's ${identifier}` : own;
}

function eraseInWords({ clear, keep }: Erase): string {
  if (keep !== undefined) return `Kept: ${keep}`;
  return clear ? `Cleared of ${namesInWords(Object.keys(clear))}` : "Deleted";
}
