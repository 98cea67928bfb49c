import { one, type Sql, sqlState } from "../../../../db/database.ts";
import { DAY } from "../../../../rules/duration.ts";
import type { TableSpec } from "../../../../rules/tablePolicy.ts";
import { areKin, currentRole, type Relation, triggersOn } from "../../catalog/relations.sql.ts";
import { grantsFor, grantsOf, readGrants } from "../../catalog/requirements.ts";
import { declaredKeys } from "../../plan/children.ts";
import { clearingOf } from "../../plan/clearing.ts";
import { isSmall, keyIndexesFor, plainIndexesFor } from "../../plan/indexes.ts";
import { expressionsOf, type Selection } from "../../plan/plan.ts";
import { selectionOf } from "../../plan/selection.ts";
import { type Compiling, compileTree } from "../../sql/compile.ts";
import { writesOf } from "../../sql/expression.ts";
import { type Node, SqlProblem } from "../../sql/tree.ts";
import { completeArchive } from "../archives.ts";
import { likelySubjects } from "../suggest.ts";
import { requirePlainWrite, requireSameValues } from "./checks.ts";
import type { Cleanup } from "./cleanup.ts";
import { requireSameColumns } from "./copies.ts";
import { addedArchiveNotes, type ClockFacts, type Draft, type Drafter, validated } from "./draft.ts";
import { checkedSession, type Relations } from "./names.ts";
import { allOf, columnOf } from "./parts.ts";
import { asJob, type SessionFacts, sessionFacts } from "./session.sql.ts";
import {
  type MetKey,
  metKey,
  type Needs,
  rowSecurityNeeds,
  type Surroundings,
  surroundingsOf,
} from "./surroundings.ts";
import { clockZoneOf, dependsOnTimeSettings, differingSettings, fixedDateNotes, isUtc } from "./times.ts";

export interface Fitting {
  tx: Sql;
  /** The role that Lapse will connect as, quoted. */
  role: string;
  drafter: Drafter;
  relations: Relations;
}

/** A draft that fits the database. */
export interface Fitted extends Needs {
  draft: Draft & Record<string, unknown>;
  selection: Selection;
  maxAge: number;
}

/** What a statement does through foreign keys. The keys that its children stand for come first. */
export async function surroundingsOfCleanup(
  { tx, role, drafter, relations }: Fitting,
  cleanup: Cleanup,
): Promise<Surroundings> {
  if (cleanup.write.assignments) return { fields: {}, notes: [], statements: [], keys: [] };
  const relationOf = ({ write }: Cleanup): Relation => relations.get(write.table) as Relation;
  const table = relationOf(cleanup);
  const declared: MetKey[] = [];
  for (const { cleanup: child, on } of cleanup.children) {
    const keys = await declaredKeys(tx, table, [{ table: drafter.nameOf(child.write.table), on }]);
    const from = declared.find((key) => key.from.oid === relationOf(child).oid)?.from ?? relationOf(child);
    declared.push(...keys.map((key) => metKey(key, from, table, "delete")));
  }
  const children = declared.map(({ from }) => from);
  const around = await surroundingsOf(tx, table, role, children);
  const grants = declared.flatMap(({ from, columns }) => [
    ...grantsFor(from, undefined, role),
    ...keyIndexesFor(from, columns),
  ]);
  return { ...around, statements: [...around.statements, ...grants], keys: [...declared, ...around.keys] };
}

export async function fitDraft(fitting: Fitting, cleanup: Cleanup, around: Surroundings): Promise<Fitted> {
  const { tx, role, drafter } = fitting;
  for (const child of cleanup.children) await checked(fitting, child.cleanup);
  const { compiling, session } = await checked(fitting, cleanup);
  const { table } = compiling;
  const factsOf = async (clock: Node): Promise<ClockFacts> => {
    const { type } = await compileTree(compiling, "clock.expression", clock);
    const isIndexed = table.leaves.every(({ indexed }) => indexed.includes(columnOf(clock) ?? ""));
    return { type, timeZone: type === "timestamptz" ? "UTC" : clockZoneOf(session), isIndexed };
  };
  const draft = await drafter.draft(cleanup, factsOf);
  const spec = await validated(draft);
  const { clear, stamp } = await clearingOf(tx, table, spec);
  await requireSameValues(tx, cleanup, clear);
  const inspecting = { ...compiling, name: undefined, role, claims: [], writes: writesOf(spec) };
  const selection = { ...(await selectionOf(inspecting, spec)), clear };
  const reads = expressionsOf(selection).flatMap((expression) => expression.reads);
  await requireSameTimes(fitting, cleanup, draft, session, [table, ...reads]);

  const { column } = selection.clock;
  const updates = [...clear.map((each) => each.column), ...stamp];
  const security = await rowSecurityNeeds(tx, [table, ...reads, ...around.keys.map(({ from }) => from)], role);
  const statements = [
    ...grantsOf(table, { deletes: !spec.clear, inserts: false, updates, lockColumn: column }, role),
    ...(column ? plainIndexesFor(table, column.name) : []),
    ...around.statements,
    ...reads.filter(({ oid }) => oid !== table.oid).flatMap((read) => readGrants(read, role)),
    ...security.statements,
  ];
  const needsScan = !column && !isSmall(table);
  const notes = [
    ...around.notes,
    ...security.notes,
    ...(await notesOn(tx, cleanup, { table, reads, spec, session, keys: around.keys })),
  ];
  if (needsScan)
    notes.push(
      "Unless an index serves the clock, Lapse reads the whole table once in each scanEvery. Set it to the job's schedule.",
    );
  const subjects = likelySubjects(table);
  const fields = { ...(needsScan && { scanEvery: "1h" }), subjects, ...around.fields };
  if (draft.archive) {
    const archiving = { table, keys: around.keys, accounts: subjects.accounts ?? [], role };
    const completed = await completeArchive(tx, archiving, draft.archive);
    draft.archive = completed.archive;
    statements.push(...completed.statements);
    notes.push(...addedArchiveNotes(cleanup, draft));
  }
  return { draft: { ...draft, ...fields }, selection, maxAge: spec.maxAge, notes, statements };
}

/** Nothing of a statement's text may run before it has passed this. */
async function checked(
  { tx, relations }: Fitting,
  cleanup: Cleanup,
): Promise<{ compiling: Compiling; session: SessionFacts }> {
  const table = relations.get(cleanup.write.table) as Relation;
  // Each table was checked when its name was resolved.
  const compiling: Compiling = { tx, table, name: cleanup.alias, writes: [], requireReadable: async () => {} };
  await requirePlainWrite(tx, cleanup, table);
  const { copy } = cleanup.write;
  if (copy) requireSameColumns(copy, table, relations.get(copy.table) as Relation);
  const session = await checkedSession(tx, cleanup);
  await compileTree(compiling, "condition", allOf(cleanup.tests) as Node);
  return { compiling, session };
}

async function requireSameTimes(
  { tx, role }: Fitting,
  cleanup: Cleanup,
  draft: Draft,
  job: SessionFacts,
  tables: Relation[],
): Promise<void> {
  const own = await sessionFacts(tx);
  const lapse = own.hasOwnZone && role !== (await currentRole(tx)) ? { ...own, TimeZone: "" } : own;
  const differing = differingSettings(cleanup, job, lapse);
  if (differing.length > 0 && (await dependsOnTimeSettings(draft, tables)))
    throw new SqlProblem(
      `It runs with ${differing.join(" and ")}, and a policy's SQL with the settings of Lapse's role. Give the database that setting, or write the statement so that it needs none and draft it without.`,
    );
}

interface Found {
  table: Relation;
  reads: Relation[];
  spec: TableSpec;
  session: SessionFacts;
  keys: MetKey[];
}

/** Where the policy could come to differ from the job, though a count today would not show it. */
async function notesOn(tx: Sql, { tests, settings }: Cleanup, found: Found): Promise<string[]> {
  const { table, reads, spec, session, keys } = found;
  const instantIn = (text: string): Promise<number> =>
    asJob(tx, settings, () => instantOf(tx, text)).catch((error) =>
      sqlState(error)?.startsWith("22") ? Number.NaN : Promise.reject(error),
    );
  const written = new Set([table, ...keys.filter(({ effect }) => effect === "delete").map(({ from }) => from)]);
  const write = spec.clear ? "update" : "delete";
  const triggers = (await Array.fromAsync(written, (each) => triggersOn(tx, each, write))).flat();
  const changed = spec.clear ? [] : [table, ...keys.filter(({ effect }) => effect !== "block").map(({ from }) => from)];
  const reread = reads.find(({ oid }) => changed.some((each) => areKin(each, oid)));
  const notes = [
    triggers.length > 0 &&
      `The job and the policy both fire ${triggers.map(({ name }) => name).join(", ")}. What a trigger does was not compared.`,
    reread &&
      `Its SQL reads ${reread.sql}, which it also changes. Lapse judges each batch by what earlier ones have left, so if one row's delete bears on another's test, the result can differ from one DELETE's.`,
    spec.maxAge >= DAY &&
      !isUtc(session.TimeZone) &&
      `maxAge is exact time, and the job counts days in ${session.TimeZone}. Across a change of the clocks, a row can go earlier or later by that change.`,
  ];
  return [...notes.filter((note) => typeof note === "string"), ...(await fixedDateNotes(tests, instantIn))];
}

/** In epoch milliseconds. */
async function instantOf(tx: Sql, literal: string): Promise<number> {
  const text = "SELECT pg_catalog.date_part('epoch', $1::pg_catalog.timestamptz) AS seconds";
  return (await one<{ seconds: number }>(tx, text, [literal])).seconds * 1000;
}
