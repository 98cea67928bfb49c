// Whether an archive can take every value of a table's rows as it is.

import type { Column, Relation } from "../../catalog/relations.sql.ts";

/** By a type: the others that have all its values. */
const WIDER: Record<string, string[]> = {
  int2: ["int4", "int8", "numeric"],
  int4: ["int8", "numeric"],
  int8: ["numeric"],
  varchar: ["text"],
  text: ["varchar"],
};

/** The numbers in a type's brackets. */
function sizeOf({ declaredSql }: Column): number[] {
  return /\(([\d,-]+)\)/.exec(declaredSql)?.[1]?.split(",").map(Number) ?? [];
}

function holdsEvery(from: Column, to: Column): boolean {
  if (from.declaredSql === to.declaredSql) return true;
  if (from.isArray !== to.isArray) return false;
  const isUnlimited = to.declaredSql === to.typeSql + (to.isArray ? "[]" : "");
  if (from.typeOid !== to.typeOid) return isUnlimited && WIDER[from.type]?.includes(to.type) === true;
  if (isUnlimited) return true;
  const [[digits = Infinity, scale = 0], [room = 0, roomScale = 0]] = [sizeOf(from), sizeOf(to)];
  return ["varchar", "numeric"].includes(from.type) && roomScale >= scale && room - roomScale >= digits - scale;
}

/** The statements after which `archive` has every column of `source`, in a type that loses nothing. */
export function columnFixes(source: Relation, archive: Relation): string[] {
  return source.columns.flatMap((column) => {
    const own = archive.columns.find(({ name }) => name === column.name);
    const alter = `ALTER TABLE ${archive.sql}`;
    if (!own) return `${alter} ADD ${column.sql} ${column.declaredSql};`;
    if (own.isGenerated) return `${alter} ALTER ${own.sql} DROP EXPRESSION;`;
    return holdsEvery(column, own) ? [] : `${alter} ALTER ${own.sql} TYPE ${column.declaredSql};`;
  });
}
