// Takes a script's statements through each stage, leaving behind those that a stage refuses.

import type { Sql } from "../../../../db/database.ts";
import { withSavepoint } from "../../../../db/transactions.sql.ts";
import { causeOf } from "../../../../runtime/log.ts";
import { fieldsOf, partsOf, SqlProblem } from "../../sql/tree.ts";
import { type Cleanup, cleanupOf, onlyIn, stepsIn, withItsChildren } from "./cleanup.ts";
import { type Compared, type ComparisonResult, type Counts, compare } from "./compare.ts";
import { copyIn, copyingSteps } from "./copies.ts";
import { addedArchiveNotes, type Draft, type Drafter, validated } from "./draft.ts";
import { type Fitted, type Fitting, fitDraft, surroundingsOfCleanup } from "./fit.ts";
import { withChildren } from "./links.ts";
import { assumeNames, resolveNames } from "./names.ts";
import { type Acting, gainsFrom, type Leaves } from "./order.ts";
import { constantOf } from "./parts.ts";
import type { Refusals } from "./refusals.ts";
import { beginSnapshot } from "./session.sql.ts";
import type { Step } from "./session.ts";
import { tablesIn, type Write, writeIn } from "./statements.ts";
import { fixedDateNotes } from "./times.ts";

export interface Translation {
  /** Its statement's place in the script, from 1. */
  number: number;
  table: string;
  spec: Draft & Record<string, unknown>;
  notes: string[];
  statements: string[];
  /** The rows that each would take now, before holds. Without it they were not compared. */
  counts?: Counts;
}

export async function translateOffline(drafter: Drafter, steps: Step[], refusals: Refusals): Promise<Translation[]> {
  const cleanups = await cleanupsOf(steps, refusals, async (step, write) => assumeNames(step, write));
  const all = cleanups.map((cleanup) => ({ cleanup, keys: [] }));
  const leavesOf: Leaves = (table) => ["oid" in table ? table.sql : drafter.nameOf(table)];
  const drafted = await forEach(all, refusals, async (own) => {
    earlierSources(own, all, leavesOf);
    return { ...own, ...(await draftOffline(drafter, own.cleanup)) };
  });
  return drafted.map((own) =>
    translationOf(own, { ...own, draft: { ...own.draft, subjects: {} }, statements: [] }, refusals),
  );
}

const WAY_OUT = "Pass --database-url.";

/** A draft with no database to ask. What could make it take other rows than the job is refused, or named in a note. */
async function draftOffline(drafter: Drafter, cleanup: Cleanup): Promise<{ draft: Draft; notes: string[] }> {
  const { settings, write, batch, tests } = cleanup;
  const setting = settings.find(({ name }) => name !== "search_path");
  if (setting) throw new SqlProblem(`Only the database knows what its setting of ${setting.name} changes. ${WAY_OUT}`);
  const only = onlyIn(cleanup);
  if (only) throw new SqlProblem(`Only the database knows whether ONLY leaves rows out. ${WAY_OUT}`, only);
  const draft = await drafter.draft(cleanup);
  for (const { name, val } of write.assignments ?? []) {
    const { arg, typeName } = fieldsOf(val, "TypeCast") ?? {};
    const isPlain = /^(text|jsonb?)$/.test(partsOf(typeName?.names).join()) && typeof constantOf(arg) === "string";
    if (arg && constantOf(arg) !== null && !isPlain)
      throw new SqlProblem(`Only the database knows what this cast stores in ${name}. ${WAY_OUT}`, val);
  }
  await validated(draft);

  const instantOf = async (text: string): Promise<number> => Date.parse(text.match(/^\d{4}-\d\d-\d\d/)?.[0] ?? "");
  const key = batch?.key.join(", ");
  const notes = [
    "Name the columns that holds match under subjects.",
    "Pass --database-url to have its table, clock, foreign keys and grants checked, and its rows compared with the statement's.",
  ];
  if (draft.archive)
    notes.push("A policy copies every column by its name. Whether the job's INSERT does the same was not checked.");
  if (key)
    notes.push(
      `Its LIMIT is taken for batching, which is right only if ${key} is unique and never NULL. That was not checked.`,
    );
  return {
    draft,
    notes: [...notes, ...addedArchiveNotes(cleanup, draft), ...(await fixedDateNotes(tests, instantOf))],
  };
}

export async function translateWith(fitting: Fitting, steps: Step[], refusals: Refusals): Promise<Translation[]> {
  const { tx, relations } = fitting;
  await beginSnapshot(tx);
  const cleanups = await cleanupsOf(steps, refusals, async (step, write) => {
    for (const [table, relation] of await apart(tx, () => resolveNames(tx, step, write)))
      relations.set(table, relation);
  });
  const items = cleanups.map((cleanup) => ({ cleanup }));
  const all = await forEach(items, refusals, async ({ cleanup }) => {
    const around = await apart(tx, () => surroundingsOfCleanup(fitting, cleanup));
    return { cleanup, around, keys: around.keys };
  });
  const leavesOf: Leaves = (table) =>
    ("oid" in table ? table : relations.get(table))?.leaves.map(({ sql }) => sql) ?? [];
  const drafted = await forEach(all, refusals, async (own) => {
    const fitted = await apart(tx, () => fitDraft(fitting, own.cleanup, own.around));
    return { ...own, fitted, sources: earlierSources(own, all, leavesOf) };
  });
  return Array.fromAsync(drafted, async (own, index) => {
    const { counts, notes } = await compareUnlessAfterRefusal(tx, own, drafted.slice(0, index), refusals);
    for (const number of counts ? own.sources : [])
      notes.push(`Both were counted before statement ${number} has run, which can make more rows due.`);
    const translation = translationOf(own, { ...own.fitted, notes: [...notes, ...own.fitted.notes] }, refusals);
    return { ...translation, ...(counts && { counts }) };
  });
}

/** Runs `work` in a savepoint that is always rolled back, so that no failure or lock affects the next statement. */
function apart<T>(tx: Sql, work: () => Promise<T>): Promise<T> {
  return withSavepoint(tx, work, "undo");
}

async function cleanupsOf(
  steps: Step[],
  refusals: Refusals,
  resolve: (step: Step, write: Write) => Promise<void>,
): Promise<Cleanup[]> {
  const copying = copyingSteps(steps);
  const read = async (step: Step): Promise<Cleanup> => {
    if (step.problem) throw new SqlProblem(step.problem);
    const insert = copying.get(step);
    const write = writeIn(step.statement, insert && copyIn(insert));
    await resolve(step, write);
    return cleanupOf(step, write);
  };
  const inserts = new Set(copying.values());
  const attempt = (step: Step): Promise<Cleanup[]> =>
    refusals.attempt([step, copying.get(step) ?? []].flat(), () => read(step));
  return withChildren(
    (
      await Array.fromAsync(
        steps.filter((step) => !inserts.has(step)),
        attempt,
      )
    ).flat(),
  );
}

/** The results of work for each statement that it does not refuse. */
async function forEach<Item extends { cleanup: Cleanup }, T>(
  items: Item[],
  refusals: Refusals,
  work: (item: Item) => Promise<T>,
): Promise<T[]> {
  const attempt = (item: Item): Promise<T[]> => refusals.attempt(stepsIn(item.cleanup), () => work(item));
  return (await Array.fromAsync(items, attempt)).flat() as T[];
}

/** The earlier statements that can add to this one's rows. Throws if any other can change them in another way. */
function earlierSources(own: Acting, all: readonly Acting[], leavesOf: Leaves): number[] {
  const sources = all.filter((other) => other !== own && gainsFrom(own, other, leavesOf));
  const numbers = sources.map(({ cleanup }) => cleanup.statement.number);
  return numbers.filter((number) => number < own.cleanup.statement.number);
}

function refusedAround({ cleanup, keys }: Acting, refusals: Refusals): number[] {
  const named = withItsChildren(cleanup).flatMap(({ write }) => tablesIn(write));
  return refusals.touching([...named.map(({ relname = "" }) => relname), ...keys.map(({ from }) => from.name)]);
}

async function compareUnlessAfterRefusal(
  tx: Sql,
  own: Compared,
  earlier: Compared[],
  refusals: Refusals,
): Promise<ComparisonResult> {
  const first = refusedAround(own, refusals).find((number) => number < own.cleanup.statement.number);
  if (first) return { notes: [`The rows were not compared: statement ${first} runs first, and could change them.`] };
  return apart(tx, () => compare(tx, own, earlier)).catch((error) => ({
    notes: [`The rows could not be compared: ${causeOf(error)}`],
  }));
}

function translationOf(
  own: Acting,
  { draft, notes, statements }: Pick<Fitted, "draft" | "notes" | "statements">,
  refusals: Refusals,
): Translation {
  const { statement, write } = own.cleanup;
  const warnings = refusedAround(own, refusals).map(
    (number) =>
      `Statement ${number} is refused, and may copy, spare or need these rows. Keep dryRun until you have dealt with it.`,
  );
  const hints = write.returning
    .filter((name) => name !== "*")
    .slice(0, 1)
    .map((name) => `If the job removes a file for each ${name}, add purgeId: ${name}, and a target under spec.purge.`);
  return {
    number: statement.number,
    table: draft.name,
    spec: draft,
    notes: [...new Set([...warnings, ...notes, ...hints])],
    statements: [...new Set(statements)],
  };
}
