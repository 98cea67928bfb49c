import type { Sql } from "../../../db/database.ts";
import type { Proposal } from "../../../expiry/reporting.ts";
import { proposedParts } from "../../../rules/rules.ts";
import { type TableSpec, tablesNamedBy } from "../../../rules/tablePolicy.ts";
import type { Answers } from "../catalog/reading.ts";
import { matchingSchemas } from "../catalog/schemas.sql.ts";
import { specOf } from "./plan.ts";
import { readAhead } from "./sharedReading.ts";

/** A proposal for one table, with what has been read of the catalog for it. */
export interface TableProposal extends Proposal {
  answers?: Answers | undefined;
}

export function proposesTemplate({ proposed }: Proposal): boolean {
  return specOf(proposed)?.schemas !== undefined && proposed.schema === undefined;
}

export async function schemasOf(sql: Sql, spec: TableSpec): Promise<Map<string, string>> {
  return new Map((await matchingSchemas(sql, spec)).map(({ schema, oid }) => [schema, String(oid)]));
}

/** A template's proposal as one for each of its schemas. They share one reading of the catalog. */
export async function proposalsBySchema(proposal: Proposal): Promise<Map<string, TableProposal>> {
  const { store, proposed, tx } = proposal;
  const schemas = proposal.schemas ?? [
    ...(await schemasOf(tx ?? store.database, specOf(proposed) as TableSpec)).keys(),
  ];
  const parts = proposedParts(proposal, schemas);
  const names = parts.flatMap((part) => tablesNamedBy(specOf(part.proposed) as TableSpec));
  const { answers } = await (tx ? readAhead(tx, names) : store.database.transaction((own) => readAhead(own, names)));
  return new Map(parts.map(({ schema, ...part }) => [schema, { ...proposal, ...part, answers }]));
}
