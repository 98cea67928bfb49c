import { type Sql, sqlState } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import type { Comparison, KeyConstraint } from "../catalog/foreignKeys.sql.ts";
import { type Column, describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { requireColumn, Unusable } from "../catalog/requirements.ts";

/** A policy's `children`, as the foreign keys that the database does not have. */
export function declaredKeys(sql: Sql, parent: Relation, children: TableSpec["children"]): Promise<KeyConstraint[]> {
  return Array.fromAsync(children, async ({ table: name, on }): Promise<KeyConstraint> => {
    const [oid] = await resolveTables(sql, [name]);
    if (oid === undefined) throw new Unusable("NoSuchTable", `children names ${name}, which is not a table.`);
    const child = await describeRelation(sql, oid);
    const pairs = Object.entries(on).map(([own, theirs]) => ({
      referring: requireColumn(child, own, "children"),
      referred: requireColumn(parent, theirs, "children"),
    }));
    const referredColumns = pairs.map(({ referred }) => referred.name);
    return {
      name: `children ${child.sql}`,
      referring: oid,
      referringRoot: oid,
      referringOids: child.family,
      referredOids: parent.family,
      referringColumns: pairs.map(({ referring }) => referring.name),
      referredColumns,
      comparisons: await Array.fromAsync(pairs, ({ referred, referring }) => comparisonOf(sql, referred, referring)),
      onDelete: "block",
      actsOnUpdate: false,
      hasPeriod: false,
      closedSchemas: pairs.flatMap(({ referred }) => referred.closedSchema ?? []),
      mayShare: parent.primaryKey.length === 0 || parent.primaryKey.some((column) => !referredColumns.includes(column)),
    };
  });
}

async function comparisonOf(sql: Sql, referred: Column, referring: Column): Promise<Comparison> {
  const operator = referred.typeOid === referring.typeOid ? referred.equals : "OPERATOR(pg_catalog.=)";
  const trial = `SELECT NULL::${referred.declaredSql} ${operator} NULL::${referring.declaredSql}`;
  await withSavepoint(sql, () => sql.query(trial)).catch((error) => {
    if (!sqlState(error)?.startsWith("42")) throw error;
    const types = `${referring.sql} is of type ${referring.declaredSql}, and ${referred.sql} of ${referred.declaredSql}`;
    throw new Unusable("InvalidValue", `children pairs columns that cannot be compared: ${types}.`);
  });
  return { referred: referred.sql, operator, referring: referring.sql, collate: { down: "", up: "" } };
}
