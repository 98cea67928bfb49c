// Finds the tables that look personal, and that nothing covers.

import { PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { Uncovered } from "../../../expiry/reporting.ts";
import { policiesOf, type Rules } from "../../../rules/rules.ts";
import { tableReadings } from "../../../rules/sqlName.ts";
import { dependentTables } from "../../../rules/tablePolicy.ts";
import { outlineKeys } from "../catalog/foreignKeys.sql.ts";
import { resolveTables } from "../catalog/relations.sql.ts";
import { columnsWithAddresses, type UserTable, userTables } from "../catalog/userTables.sql.ts";
import { isPersonKey } from "../map/links.ts";
import { subjectOfLink } from "../map/owning.ts";
import { type MapPlan, readMap } from "../map/read.ts";
import { tablesOfOthers } from "../plan/claims.ts";
import { type MappedTable, type Matching, specOf } from "../plan/plan.ts";

export const ADDRESS_NAME = /^(.*_)?e_?mail(_?address)?$/i;
/** Every table has one of these, and it says nothing of people. */
const GENERIC_NAME = /^(id|uuid|key|name|code|number)$/i;

/** A column's name that stands for people, and the subjects that such a column would have. */
export interface Clue extends Matching {
  name: string;
}

export interface Suspect extends Uncovered, Pick<UserTable, "oid" | "isView" | "canRead"> {
  /** Its columns that look personal. */
  clues: Clue[];
}

export function findUncovered({ store, rules }: Snapshot): Promise<Uncovered[]> {
  return store.database.transaction(async (tx) => {
    const suspects = await lookPersonal(tx, rules, await readMap(tx, rules));
    return suspects.filter(({ isView }) => !isView).map(({ table, why }) => ({ table, why }));
  }, PATIENT_LIMITS);
}

/** What a column that refers to this table is usually called. */
export function referringName(table: string): string {
  return `${table.replace(/ies$/, "y").replace(/(?<!s)s$/, "")}_id`;
}

export function sameName(first: string, second: string): boolean {
  const plain = (name: string): string => name.toLowerCase().replaceAll("_", "");
  return plain(first) === plain(second);
}

/**
 * A table looks personal if it has a foreign key to people's rows, a column that is named like an identifier or an account,
 * or values that are e-mail addresses.
 */
export async function lookPersonal(tx: Sql, rules: Rules, map: MapPlan | undefined): Promise<Suspect[]> {
  const policies = policiesOf(rules, "table").flatMap((policy) => {
    const spec = specOf(policy);
    return spec && !policy.deleted && spec.subjects.accounts.length > 0 ? { id: policy.id, spec } : [];
  });
  const named = await resolveTables(
    tx,
    policies.flatMap(({ spec }) => [spec.name, ...dependentTables(spec)]),
  );
  const personal = new Set([
    ...named.filter((oid) => oid !== undefined),
    ...(map?.tables.flatMap(({ table }) => [table.oid, ...table.ancestors]) ?? []),
  ]);
  const covered = [...personal, ...(map?.impersonal ?? []), ...(map?.broken.flatMap(({ oids }) => oids) ?? [])];
  const keys = (map?.keys ?? (await outlineKeys(tx))).filter(({ parent }) => personal.has(parent));
  const isOurs = await ownershipTest(tx, rules.namespace, [...personal]);
  const tables = (await userTables(tx, covered)).filter(
    (table) => isOurs(table) || keys.some(({ child }) => child === table.oid),
  );
  const clues = [
    ...(map?.tables.flatMap(cluesIn) ?? []),
    ...policies.flatMap(({ id, spec }): Clue[] => [
      { name: referringName(tableReadings(spec.name)[0]?.name ?? ""), pinsOf: [String(id)] },
      ...spec.subjects.accounts.map((written) => ({ name: written.replace(/^.*\.|"/g, "") })),
    ]),
  ].filter(({ name }) => !GENERIC_NAME.test(name));
  const withAddresses = await columnsWithAddresses(tx, tables);
  return tables.flatMap(({ oid, table, isView, canRead, columns }): Suspect | [] => {
    const byName = columns.flatMap(({ name }): Clue[] => [
      ...clues.filter((clue) => sameName(clue.name, name)).map((clue) => ({ ...clue, name })),
      ...(ADDRESS_NAME.test(name) ? [{ name, identifiersOnly: true }] : []),
    ]);
    const byValue = (withAddresses.get(oid) ?? []).map((name) => ({ name, identifiersOnly: true }));
    const key = keys.find(({ child }) => child === oid);
    const why =
      (key && `has a foreign key to people's rows, in ${key.columns.join(", ")}`) ??
      (byName[0] && `has the column ${byName[0].name}`) ??
      (byValue[0] && `has e-mail addresses in ${byValue[0].name}`);
    return why ? { oid, table, isView, canRead, why, clues: [...byName, ...byValue] } : [];
  });
}

function cluesIn({ table, person, links }: MappedTable): Clue[] {
  const { identifier: kind, column: key } = person?.key ?? {};
  const keyNames = kind && key ? [key.name, `${kind}_id`, referringName(table.name)] : [];
  const direct = links.filter(
    ({ parent, column }) => !column.type.startsWith("json") && (!parent || isPersonKey(parent)),
  );
  return [
    ...keyNames.map((name) => ({ name, identifier: kind })),
    ...(person?.identifiers.flatMap(({ identifier = "", column }) =>
      [identifier, column.name].map((name) => ({ name, identifier })),
    ) ?? []),
    ...direct
      .filter(({ parent }) => parent)
      .map((link) => ({ name: link.column.name, identifier: subjectOfLink(link).identifier })),
  ];
}

/** Where namespaces share a store, each looks only at the schemas of its own tables, and at no table of another's. */
async function ownershipTest(
  tx: Sql,
  namespace: string,
  own: readonly number[],
): Promise<(table: UserTable) => boolean> {
  const others = await tablesOfOthers(tx, namespace);
  if (others.length === 0) return () => true;
  const rows = await tx.query<{ schema: number }>(
    "SELECT DISTINCT relnamespace AS schema FROM pg_class WHERE oid = ANY($1::oid[])",
    [own],
  );
  return ({ oid, schema }) => !others.includes(oid) && rows.some((row) => row.schema === schema);
}
