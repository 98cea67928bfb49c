import type { RowFacts } from "../../../rules/facts.ts";
import type { Cascade, Link } from "../cascade/cascade.ts";
import type { Relation } from "../catalog/relations.sql.ts";
import type { TablePlan } from "../plan/plan.ts";
import type { Prepared } from "../plan/prepared.ts";
import type { SubjectMatcher } from "../plan/subjects.ts";
import type { RowLocation } from "../sql/locations.sql.ts";
import type { WholeRow } from "./lookups.sql.ts";
import type { RawRow } from "./rows.sql.ts";

/** A row of a policy's table, as the verdict and the policy's action see it. */
export interface Row extends Readonly<RowFacts>, Readonly<RowLocation> {
  readonly id: string;
  readonly raw: WholeRow;
  readonly prepared: Prepared;
  /** All the rows that its batch would touch. Set once the batch has locked it. */
  readonly cascade?: Cascade;
  readonly linked?: Link | undefined;
  /** Why the policy's expressions could not be worked out for it. */
  readonly failure?: string | undefined;
  /** Set if this record stands for a whole partition, whose name is its id. */
  readonly whole?: { rows: number };
  /** Set if the batch has deleted it already, pending the verdict. */
  readonly deleted?: Deleted;
  /** Set if this record stands for many such rows, which no hold names. Its clock is the latest of theirs. */
  readonly members?: { ids: readonly string[]; clocks: readonly number[]; earliest: number };
}

/** What one statement has deleted. */
export interface Deleted {
  /** For a policy that keeps copies: the copy's records, as JSON with commas between them. */
  copied: string | undefined;
}

export function toRow(raw: RawRow, prepared: Prepared, matcher = prepared.matcher): Row {
  const { relation, ctid, id } = raw;
  return { ...rowFacts(raw, prepared.plan, matcher), relation, ctid, id, raw, prepared };
}

export function rowFacts(raw: RawRow, plan: TablePlan, matcher: SubjectMatcher): Omit<RowFacts, "linked"> {
  const { accounts, conversations, records } = matcher.subjectsOn(raw);
  const minimumClocks = raw.minimums && minimumClocksOf(plan, plan.table, raw.minimums);
  return { source: "table", accounts, conversations, records, acceptedAt: null, clockAt: raw.clock, minimumClocks };
}

/** A row's clock under each minimum that covers it, by the minimum's name. */
export type Clocks = Record<string, number>;

/** Names the clocks that `minimumClocks` selected from a table. */
export function minimumClocksOf(plan: TablePlan, table: Relation, clocks: readonly (number | null)[]): Clocks {
  const own = plan.minimums.filter((minimum) => minimum.table === table);
  return Object.fromEntries(
    own.flatMap(({ name }, index) => (clocks[index] === null ? [] : [[name, Number(clocks[index])]])),
  );
}
