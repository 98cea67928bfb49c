import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import { areKin, describeRelation } from "../catalog/relations.sql.ts";
import { findColumn } from "../catalog/requirements.ts";
import { readEdges } from "../plan/ancestors.ts";
import type { SubjectColumn } from "../plan/plan.ts";
import type { Inspecting } from "../plan/selection.ts";

/** A table, and the subjects that a policy names in it. */
export interface Named {
  oid: number;
  subjects: TableSpec["subjects"];
}

/** An account that the rows of table `oid` have in another table. */
export interface OtherName {
  oid: number;
  subject: SubjectColumn;
}

/**
 * Where an account column is a foreign key, the row is also known by the accounts of the row that it refers to.
 * So a hold on a customer's address keeps the invoices that have only the customer's number.
 */
export async function otherNames({ tx }: Inspecting, all: readonly Named[]): Promise<OtherName[]> {
  const named = all.filter(({ subjects }) => subjects.accounts.length > 0);
  const referred = new Set(named.length > 1 ? (await readEdges(tx)).map(({ parent }) => parent) : []);
  const found: OtherName[] = [];
  for (const parent of named.filter(({ oid }) => referred.has(oid))) {
    const table = await describeRelation(tx, parent.oid);
    const columns = parent.subjects.accounts.flatMap((name) => findColumn(table, name) ?? []);
    for (const key of await foreignKeysTo(tx, table)) {
      const { referringRoot: oid, referringColumns, referredColumns, comparisons } = key;
      const others = columns.filter(({ name }) => !referredColumns.includes(name));
      const accounts = named.flatMap((child) => (child.oid === oid ? child.subjects.accounts : []));
      if (others.length === 0 || accounts.length === 0 || areKin(table, oid)) continue;
      const child = await describeRelation(tx, oid);
      if (!accounts.some((name) => referringColumns.includes(findColumn(child, name)?.name ?? ""))) continue;
      const via = { table, comparisons, refersToUs: false, columns: referringColumns, missingIndexes: [] };
      for (const column of others) found.push({ oid, subject: { kind: "accounts", column, via } });
    }
  }
  return found;
}
