// How a hold reaches a mapped table: along every link up to a person, as the rows are at that moment.

import { ACCOUNT } from "../../../rules/people.ts";
import type { Column } from "../catalog/relations.sql.ts";
import { type Belonging, type ForeignKey, type MappedTable, partsOfKey, type SubjectColumn } from "../plan/plan.ts";
import { isPersonKey } from "./links.ts";
import type { MapPlan } from "./read.ts";

/** The subject columns of a table, its own and those of the tables above it. People's identifiers cost a join, so those are optional. */
export function holdSubjects({ person, links }: MappedTable, withIdentifiers: boolean): SubjectColumn[] {
  const linked = links.flatMap(({ column, identifier, people = [], parent }): SubjectColumn[] => {
    if (!parent) {
      // A hold pins a person's new identifier only at its next round. Until then their row says whose it is.
      const current = (withIdentifiers ? people : []).map(({ mapped: { table, person }, column: theirs }) => ({
        ...(person?.key as SubjectColumn),
        via: {
          table,
          comparisons: [],
          sharing: { ours: column, theirs },
          columns: [column.name],
          refersToUs: false,
          missingIndexes: [],
        },
      }));
      return [{ kind: "accounts", column, identifier, isAccount: identifier === ACCOUNT }, ...current];
    }
    const { mapped, comparisons, isPlain } = parent;
    // The row has a person's key itself, so it is held also when that person's row has gone.
    const key = isPersonKey(parent) ? mapped.person?.key : undefined;
    const direct = key ? [{ ...key, column }] : [];
    if (!comparisons) return direct;
    const hop = { table: mapped.table, comparisons };
    const columns = partsOfKey(column).map(({ name }) => name);
    const isWanted = (subject: SubjectColumn): boolean =>
      subject !== key && (!subject.isNamedOnly || (withIdentifiers && (isPlain || !key)));
    const joined = holdSubjects(mapped, withIdentifiers)
      .filter(isWanted)
      .map(({ via, ...subject }) => ({
        ...subject,
        via: via
          ? { ...via, columns, between: [hop, ...(via.between ?? [])] }
          : { ...hop, columns, refersToUs: false, missingIndexes: [] },
      }));
    return [...direct, ...joined];
  });
  return [...(person ? [person.key, ...person.identifiers] : []), ...linked];
}

export function isOwnedDirectly({ person, links }: MappedTable): boolean {
  return person !== undefined || links.some(({ parent }) => !parent || isPersonKey(parent));
}

function asForeignKey({ table }: MappedTable, { column, parent }: Belonging): ForeignKey[] {
  if (!parent?.comparisons) return [];
  const {
    comparisons,
    mapped: { table: to },
  } = parent;
  const columns = partsOfKey(column).map(({ name }) => name);
  return [
    {
      name: "belongsTo",
      from: table,
      to,
      fromOids: table.family,
      toOids: to.family,
      columns,
      comparisons,
      effect: "delete",
      mayShare: true,
    },
  ];
}

/** The links by which one table's rows refer to another's, as the foreign keys that the database may lack. */
export function keysIn(map: MapPlan | undefined): ForeignKey[] {
  return (
    map?.tables.flatMap((mapped) =>
      mapped.links.flatMap((link) => (link.isReversed ? [] : asForeignKey(mapped, link))),
    ) ?? []
  );
}

/** What depends on a table's rows to be found: the keys that lead to those rows, and the table's columns that they rely on. */
export function foundThrough({ tables }: MapPlan, root: MappedTable): { keys: ForeignKey[]; columns: Column[] } {
  const reached = new Set([root]);
  const found = { keys: [] as ForeignKey[], columns: [] as Column[] };
  for (const mapped of tables) {
    for (const link of mapped.links) {
      const { parent } = link;
      // A row that has the key of a person who belongs to nobody else needs no other row.
      if (!parent || !reached.has(parent.mapped) || (isPersonKey(parent) && parent.mapped.links.length === 0)) continue;
      reached.add(mapped);
      found.keys.push(...asForeignKey(mapped, link));
      if (parent.mapped === root)
        found.columns.push(...[parent, ...root.links].flatMap(({ column }) => partsOfKey(column)));
    }
  }
  return found;
}
