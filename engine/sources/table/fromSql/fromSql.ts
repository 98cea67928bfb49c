import { type Database, PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import { isZoneName } from "../../../rules/hours.ts";
import { check, inOneLine } from "../../../rules/problems.ts";
import { Refusal } from "../../../rules/refusal.ts";
import { type TableSpec, tableSpec } from "../../../rules/tablePolicy.ts";
import { causeOf } from "../../../runtime/log.ts";
import { describeRelation, type Relation, resolveTables } from "../layout/catalog.sql.ts";
import { clearingOf } from "../layout/clearing.ts";
import { isSmall, keyIndexesFor, plainIndexesFor } from "../layout/indexes.ts";
import { expressionsOf } from "../layout/layout.ts";
import { grantsFor, grantsOf, requireOrdinary, requireSelectable, schemaGrants } from "../layout/needs.ts";
import { selectionOf } from "../layout/selection.ts";
import { type Compiling, compileTree } from "../sql/compile.ts";
import { checkSql, writesOf } from "../sql/expression.ts";
import { type Node, parseStatements, SqlProblem } from "../sql/tree.ts";
import { likelySubjects } from "../suggest.ts";
import { beginReadingOnly, type Comparison, compareRows } from "./compare.sql.ts";
import { type ClockFacts, type Draft, Drafter } from "./draft.ts";
import { columnOf } from "./parts.ts";
import { allOf, type Cleanup, cleanupsIn } from "./statements.ts";
import { surroundingsOf } from "./surroundings.ts";

export const LONGEST_SCRIPT = 65_536;

export interface Translation {
  table: string;
  spec: Draft & Record<string, unknown>;
  notes: string[];
  statements: string[];
  /** With a database: the rows that each would take now, before holds. */
  counts?: Comparison & { agree: boolean };
}

/** The policies that mean what a clean-up script does. With a database they are fitted to it, and checked against it. */
export async function translateSql(
  script: string,
  target?: { database: Database; role: string },
): Promise<Translation[]> {
  if (script.length > LONGEST_SCRIPT)
    throw new Refusal("invalid", `The SQL is longer than the limit of ${LONGEST_SCRIPT} characters.`);
  try {
    const drafter = await Drafter.load();
    const cleanups = drafter.withChildren(cleanupsIn(await parseStatements(script)));
    return await Array.fromAsync(cleanups, async (cleanup) => {
      const translation = target
        ? await target.database.transaction((tx) => fitted(tx, drafter, cleanup, target.role), PATIENT_LIMITS)
        : await unfitted(drafter, cleanup);
      const files = cleanup.returning.filter((name) => name !== "*").slice(0, 1);
      const hints = files.map(
        (name) => `If the job removes a file for each ${name}, add purgeId: ${name}, and a target under spec.purge.`,
      );
      return {
        ...translation,
        notes: [...new Set([...translation.notes, ...hints])],
        statements: [...new Set(translation.statements)],
      };
    });
  } catch (error) {
    throw error instanceof SqlProblem ? new Refusal("invalid", error.in(script, "")) : error;
  }
}

async function validated(draft: Draft): Promise<TableSpec> {
  const { value, problems } = check(tableSpec, { ...draft, subjects: {} }, ["spec", "table"]);
  const refused = value ? await checkSql(value, writesOf(value)) : problems;
  if (!value || refused.length > 0)
    throw new Refusal(
      "invalid",
      `No policy can say this. ${inOneLine(refused)}${draft.condition ? ` The condition would be: ${draft.condition}` : ""}`,
    );
  return value;
}

async function unfitted(drafter: Drafter, cleanup: Cleanup): Promise<Translation> {
  const draft = await drafter.draft(cleanup);
  await validated(draft);
  const notes = [
    "Name the columns that holds match under subjects.",
    "Pass --database-url to have its clock, foreign keys and grants checked, and its rows compared with the statement's.",
  ];
  return { table: draft.name, spec: { ...draft, subjects: {} }, notes, statements: [] };
}

async function fitted(tx: Sql, drafter: Drafter, cleanup: Cleanup, role: string): Promise<Translation> {
  const { timeZone } = await beginReadingOnly(tx);
  const table = await tableNamed(tx, drafter.nameOf(cleanup.table));
  const requireReadable = async (other: Relation): Promise<void> => {
    await requireOrdinary(tx, other);
    requireSelectable(other, "CURRENT_USER");
  };
  await requireReadable(table);
  const original: Compiling = { tx, table, name: cleanup.alias, writes: [], requireReadable };
  const factsOf = async (clock: Node): Promise<ClockFacts> => ({
    type: (await compileTree(original, "clock.expression", clock)).type,
    timeZone: isZoneName(timeZone) ? timeZone : "UTC",
    isIndexed: table.leaves.every(({ indexed }) => indexed.includes(columnOf(clock) ?? "")),
  });
  const draft = await drafter.draft(cleanup, factsOf);
  const spec = await validated(draft);
  const { clear, stamp } = await clearingOf(tx, table, spec);
  const selection = {
    ...(await selectionOf({ tx, table, role, claims: [], writes: writesOf(spec), requireReadable }, spec)),
    clear,
  };

  const around = spec.clear ? { fields: {}, notes: [], statements: [] } : await surroundingsOf(tx, table, role);
  const { column } = selection.clock;
  const updates = [...clear.map((each) => each.column), ...stamp];
  const statements = [
    ...grantsOf(table, { deletes: !spec.clear, inserts: false, updates, lockColumn: column }, role),
    ...(column ? plainIndexesFor(table, column.name) : []),
    ...around.statements,
  ];
  for (const read of expressionsOf(selection).flatMap(({ reads }) => reads.filter(({ oid }) => oid !== table.oid)))
    statements.push(...schemaGrants([read.schemaSql], role), `GRANT SELECT ON ${read.sql} TO ${role};`);
  for (const { table: name, on } of spec.children) {
    const child = await tableNamed(tx, name);
    statements.push(...grantsFor(child, undefined, role), ...keyIndexesFor(child, Object.keys(on)));
  }

  const notes = [...around.notes];
  const needsScan = !column && !isSmall(table);
  if (needsScan)
    notes.push(
      "Unless an index serves the clock, Lapse reads the whole table once in each scanEvery. Set it to the job's schedule.",
    );
  const count = async (): Promise<Comparison> =>
    compareRows(
      tx,
      selection,
      spec.maxAge,
      (await compileTree(original, "condition", allOf(cleanup.tests) as Node)).sql,
    );
  const counted = await withSavepoint(tx, count).catch(
    (error) => void notes.push(`The rows could not be compared: ${causeOf(error)}`),
  );
  return {
    table: table.sql,
    spec: { ...draft, ...(needsScan && { scanEvery: "1h" }), subjects: likelySubjects(table), ...around.fields },
    notes,
    statements,
    ...(counted && { counts: { ...counted, agree: counted.differing === 0 } }),
  };
}

async function tableNamed(tx: Sql, name: string): Promise<Relation> {
  const [oid] = await resolveTables(tx, [name]);
  if (oid === undefined)
    throw new Refusal(
      "invalid",
      `The database has no table ${name}. If it is in another schema, name that in the statement.`,
    );
  return describeRelation(tx, oid);
}
