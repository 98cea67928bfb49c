import { fieldsOf, findAll, type Node, SqlProblem, type Table } from "../../sql/tree.ts";
import { isDoneAfter } from "./assignments.ts";
import { asRowTests, batchIn, type JobBatch } from "./batching.ts";
import { aliasOf, isNow, isSameTable } from "./parts.ts";
import type { Step } from "./session.ts";
import type { Write } from "./statements.ts";

/** One DELETE or UPDATE of a clean-up job, as the rows of one table that it takes. */
export interface Cleanup extends Step {
  write: Write;
  /** What `tests` call the table. */
  alias: string;
  /** A row has to pass them all. */
  tests: Node[];
  batch: JobBatch | undefined;
  /** Earlier statements that delete exactly the rows that refer to this one's, with the pairs of columns. */
  children: { cleanup: Cleanup; on: Record<string, string> }[];
}

export function cleanupOf(step: Step, write: Write): Cleanup {
  const batch = batchIn(write);
  const alias = aliasOf(batch?.source ?? write.table);
  const tests = batch?.tests ?? asRowTests(alias, write.from, write.tests);
  if (tests.length === 0)
    throw new SqlProblem("It takes every row, so it says nothing of when one is due.", write.table);
  requireOrderedLimits(tests);
  if (batch && write.copy?.step)
    throw new SqlProblem(
      "Its INSERT and its DELETE could pick different batches. Draft both without the LIMIT.",
      write.table,
    );

  const own = batch && findAll(tests, "RangeVar").find((table) => isSameTable(table, write.table));
  if (own)
    throw new SqlProblem(
      "Each batch reads what earlier ones left of the table, so the rows that go can depend on their order. Draft it without its LIMIT, and check that this is what you mean.",
      own,
    );
  const { assignments } = write;
  const stamp = assignments?.find(({ val }) => isNow(val));
  if (assignments && (batch || stamp) && !isDoneAfter(tests, assignments))
    throw new SqlProblem(
      `Rows that it has updated still pass its tests, so ${batch ? "the job can pick the same batch for ever" : `the job stamps ${stamp?.name} at every run, and a policy only once`}. Add a test that they fail, such as IS NOT NULL on a column that it clears.`,
      assignments,
    );
  return { ...step, write, alias, tests, batch, children: [] };
}

/** Lapse runs a condition many times, and each time such a limit could let other rows through. */
function requireOrderedLimits(tests: readonly Node[]): void {
  const onlyTested = findAll(tests, "SubLink").flatMap(({ subLinkType, subselect }) =>
    subLinkType === "EXISTS_SUBLINK" ? fieldsOf(subselect, "SelectStmt") : [],
  );
  for (const select of findAll(tests, "SelectStmt")) {
    const limit = select.limitCount ?? select.limitOffset;
    if (limit && !select.sortClause && !onlyTested.includes(select))
      throw new SqlProblem(
        "This LIMIT or OFFSET is not on the table's own key, and with no ORDER BY it lets any rows through. If it only batches, take it out.",
        limit,
      );
  }
}

export function withItsChildren(cleanup: Cleanup): Cleanup[] {
  return [cleanup, ...cleanup.children.map((child) => child.cleanup)];
}

/** The statements that its policy stands for. */
export function stepsIn(cleanup: Cleanup): Step[] {
  return withItsChildren(cleanup).flatMap((each) => [each, each.write.copy?.step ?? []].flat());
}

/** A mention of the table that leaves out its partitions or children. */
export function onlyIn({ write, batch }: Cleanup): Table | undefined {
  return [write.table, batch?.source].find((table) => table && !table.inh);
}
