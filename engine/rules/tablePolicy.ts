import { z } from "zod";
import { duration } from "./duration.ts";
import { hoursSpec } from "./hours.ts";
import { instant } from "./instant.ts";
import { inSchema, namesSchema } from "./sqlName.ts";

export const columnName = z.string().min(1).max(128);
export const tableName = z.string().min(1).max(260);
const columns = z.array(columnName).max(16).default([]);

const VALUES_MATCH_OPERATOR = "In and NotIn need values, and IsNull and IsNotNull take none";

// A value has one of several types, which CEL cannot see into, so the API server's checks here are plain OpenAPI.
const SCALAR_LIMITS = { maxLength: 256, minimum: Number.MIN_SAFE_INTEGER, maximum: Number.MAX_SAFE_INTEGER };
const OPERATOR_SHAPES = [
  { properties: { operator: { enum: ["In", "NotIn"] } }, required: ["values"] },
  { properties: { operator: { enum: ["IsNull", "IsNotNull"] }, values: { maxItems: 0 } } },
];

const columnTest = z
  .strictObject({
    column: columnName.describe("The column to test."),
    operator: z.enum(["In", "NotIn", "IsNull", "IsNotNull"]).describe("The test. A NULL is neither In nor NotIn."),
    values: z
      .array(
        z
          .union([z.string().max(256), z.int(), z.boolean()])
          .transform(String)
          .meta({ "x-kubernetes-preserve-unknown-fields": true, ...SCALAR_LIMITS }),
      )
      .min(1)
      .max(1000)
      .describe("Values of the column's type.")
      .optional(),
  })
  .refine(
    (test) => ["In", "NotIn"].includes(test.operator) === (test.values !== undefined),
    `is incomplete: ${VALUES_MATCH_OPERATOR}.`,
  )
  .meta({ description: `One test of a column. ${VALUES_MATCH_OPERATOR}.`, oneOf: OPERATOR_SHAPES });

/** The longest `condition` or `clock.expression`, in characters. */
export const LONGEST_SQL = 4096;
const sqlText = z.string().trim().min(1).max(LONGEST_SQL);

const clock = z
  .strictObject({
    column: columnName.describe("The column that a row's age counts from. It may be a UUID of version 7.").optional(),
    expression: sqlText.describe("Or a SQL expression, such as coalesce(used_at, created_at).").optional(),
    timeZone: z.string().min(1).max(64).describe("The zone of a timestamp or date clock, such as UTC.").optional(),
    unit: z.enum(["s", "ms", "us"]).describe("The unit of an integer clock, counted from 1970.").optional(),
    epoch: instant("For an integer clock: when it was zero, if that was not 1970.").optional(),
    shift: z
      .int()
      .min(1)
      .max(62)
      .describe("For an id such as a Snowflake: how many bits lie below its time.")
      .optional(),
  })
  .refine(({ column, expression }) => !column !== !expression, "needs exactly one of column and expression.")
  .meta({
    description: "Where a row's age comes from.",
    oneOf: [{ required: ["column"] }, { required: ["expression"] }],
  });

/** The fields that say which rows are meant, for a policy and for a minimum. */
export const rowSelection = z.strictObject({
  store: z
    .string()
    .min(1)
    .max(63)
    .describe("The installation's name for the database. Default: default.")
    .default("default"),
  name: tableName.describe('The table, as SQL spells it: public.invoice, or sales."Order Lines".'),
  schemas: z
    .strictObject({
      like: z
        .string()
        .min(1)
        .max(256)
        .refine((pattern) => !/(?<!\\)(\\\\)*\\$/.test(pattern), "ends in a backslash, which has nothing to escape.")
        .describe("A LIKE pattern, such as 'tenant\\_%'. A bare _ stands for any one character."),
    })
    .describe("Means the table of that name in every schema that matches. Write the name with no schema.")
    .optional(),
  clock,
  where: z.array(columnTest).max(16).describe("Only rows that pass every test are meant.").default([]),
  condition: sqlText.describe("A boolean SQL expression that a row must also pass.").optional(),
});

export type RowSelection = Omit<z.output<typeof rowSelection>, "clock"> & { clock?: z.output<typeof clock> };

/** What a column is set to: a constant, or SQL over the row's primary key. */
export type ClearedValue = string | null | { expression: string };

const clearedValue = z
  .union(
    [z.string().max(4096), z.number(), z.boolean(), z.null(), z.strictObject({ expression: sqlText.optional() })],
    {
      error: "must be text, a number, true, false, null or { expression: SQL }.",
    },
  )
  .transform((value): ClearedValue => {
    if (typeof value !== "object") return String(value);
    return value?.expression === undefined ? null : { expression: value.expression };
  })
  .meta({ "x-kubernetes-preserve-unknown-fields": true, nullable: true });

export const clearedColumns = z
  .record(columnName, clearedValue, { error: "must name columns and their values, such as { ip: null }." })
  .refine((values) => Object.keys(values).length > 0, "is empty. If kubectl dropped a null, write {} for it.");

const columnPairs = z
  .record(columnName, columnName)
  .refine((pairs) => Object.keys(pairs).length > 0, "needs a pair of columns, such as { media_id: id }.");

const child = z
  .strictObject({
    table: tableName.describe("A table whose rows belong to the policy's rows."),
    on: columnPairs.describe("Each of its columns, and the column of the policy's table that it equals.").optional(),
    true: columnPairs.describe("The same: kubectl reads an unquoted `on` as this.").optional(),
  })
  .refine((written) => !written.on !== !written.true, { path: ["on"], error: "is required, once." })
  .transform((written) => ({ table: written.table, on: written.on ?? written.true ?? {} }));

export const NAME_WITH_SCHEMAS = "names a schema, and so does schemas. Write the table's name alone.";

const NOT_ZERO = { shortest: "1s", longest: "1000y" };

const archive = z
  .strictObject({
    table: tableName.describe("The table that rows are inserted into, by column name.").optional(),
    dependents: z
      .record(tableName, tableName)
      .describe("With table: each table in cascade and children, and its own archive table.")
      .optional(),
    target: z.string().min(1).max(40).describe("Or one of the installation's archiveTargets.").optional(),
    keepFor: duration("With target: how long a row stays in the archive.", NOT_ZERO).optional(),
  })
  .refine(({ table, target }) => !table !== !target, "needs exactly one of table and target.")
  .refine(({ target, keepFor }) => !target || keepFor, {
    path: ["keepFor"],
    error: "is required with target, and is at least 1s.",
  })
  .refine(({ table, keepFor }) => !table || keepFor === undefined, {
    path: ["keepFor"],
    error: "goes with target. To expire an archive table, give it a policy of its own.",
  })
  .refine(({ target, dependents }) => !target || !dependents, {
    path: ["dependents"],
    error: "goes with table. A target gets every dependent.",
  })
  .meta({
    description: "Moves rows to an archive as it deletes them. An erasure archives nothing.",
    oneOf: [{ required: ["table"] }, { required: ["target"] }],
  });

/** What the policy of an archive table knows of where its rows came from. This is a stored format. */
export const archivedSpec = z.strictObject({
  /** The source table. */
  of: z.string(),
  /** The policy whose subjects it follows, and that one's schema if it has `schemas`. */
  policy: z.string(),
  schema: z.string().optional(),
  /** The tables whose rows have gone with the source's. */
  dependents: z.array(z.string()),
  /** The source's foreign keys. A loose one is SET NULL or SET DEFAULT. */
  keys: z.array(z.strictObject({ to: z.string(), on: z.record(z.string(), z.string()), isLoose: z.boolean() })),
});

export type Archived = z.output<typeof archivedSpec>;

const tableFields = rowSelection.extend({
  clock: clock.optional(),
  maxAge: duration("A row goes this long after its clock. Write 0s for an expires_at column.").optional(),
  scanEvery: duration("Where no index serves the clock: how often to read the whole table.", NOT_ZERO).optional(),
  clear: clearedColumns
    .meta({
      description:
        "Sets these columns, and keeps the row. Each gets a constant, {} for null, or { expression } over the row's primary key.",
      nullable: true,
    })
    .optional(),
  stamp: columns.describe(
    "Columns to set to the time of clearing. Alone, with a condition that it makes false, it is a soft delete.",
  ),
  dropPartitions: z.boolean().describe("Drops a range partition on the clock whole, once all of it is due.").optional(),
  purgeId: columnName.describe("The column whose value the purge targets get as {id}.").optional(),
  during: hoursSpec.describe("The hours outside which nothing is destroyed.").optional(),
  undoFor: duration("Keeps a sealed copy of what goes for this long, for `lapse restore`.", NOT_ZERO).optional(),
  archive: archive.optional(),
  subjects: z
    .strictObject({
      accounts: columns.describe("Columns matched against a hold's or an erasure's accounts."),
      conversations: columns.describe("Columns matched against a hold's conversations."),
      records: columns.describe("Columns matched against a hold's records."),
    })
    .describe(
      "The columns through which holds reach this table. Write {} if there are none. Leave it out if the DataMap has the table.",
    )
    .optional(),
  cascade: z
    .array(tableName)
    .max(32)
    .describe("Tables whose referring rows go with their parent, or lose the reference where the key is SET NULL.")
    .default([]),
  setNull: z
    .array(tableName)
    .max(32)
    .describe("Tables whose SET NULL and SET DEFAULT keys may act. No row of theirs is deleted.")
    .default([]),
  children: z.array(child).max(32).describe("As cascade, for tables that have no foreign key.").default([]),
  maxRowsPerSecond: z
    .int()
    .min(1)
    .describe("A cap on the deletion rate, shared by all workers. Default: as fast as the database can spare.")
    .optional(),
});

type TableFields = z.output<typeof tableFields>;
type Field = keyof TableFields;

const NEEDS: [Field, Field][] = [
  ["clock", "maxAge"],
  ["maxAge", "clock"],
  ["dropPartitions", "clock"],
];

const CONFLICTS: [Field, Field[], why: string][] = [
  ["clear", ["cascade", "children", "setNull", "dropPartitions"], "a cleared row stays"],
  ["stamp", ["cascade", "children", "setNull", "dropPartitions"], "a stamped row stays"],
  ["archive", ["clear", "stamp"], "a row that stays is not moved"],
  ["archive", ["undoFor"], "the archive has the row"],
  ["archive", ["purgeId"], "an archived row would name a file that is gone"],
  ["dropPartitions", ["where", "condition"], "a partition goes only if every row that it could have is due"],
  ["dropPartitions", ["cascade", "children", "setNull", "purgeId", "undoFor"], "a dropped partition is never read"],
];

function problemsOf(spec: TableFields): [Field, string][] {
  const has = (field: Field): boolean => {
    const value = spec[field];
    return Array.isArray(value) ? value.length > 0 : value !== undefined && value !== false;
  };
  const problems: [Field, string][] = [];
  for (const [field, needed] of NEEDS)
    if (has(field) && !has(needed)) problems.push([needed, `is required with ${field}.`]);
  for (const [field, others, why] of CONFLICTS)
    for (const other of has(field) ? others.filter(has) : [])
      problems.push([other, `cannot go with ${field}: ${why}.`]);
  if (has("stamp") && !has("clear") && !has("condition"))
    problems.push(["stamp", "needs clear, or a condition that it makes false, such as deleted_at IS NULL."]);
  const isComputed = spec.clear ? Object.values(spec.clear).some((value) => value instanceof Object) : has("stamp");
  if (isComputed && has("purgeId"))
    problems.push([
      "purgeId",
      "needs clear to have only constants: by those Lapse tells that a row no longer uses its file.",
    ]);
  if (spec.schemas && namesSchema(spec.name)) problems.push(["name", NAME_WITH_SCHEMAS]);
  const archives = spec.archive?.table ? [spec.archive.table, ...Object.values(spec.archive.dependents ?? {})] : [];
  if (spec.schemas && archives.some(namesSchema))
    problems.push([
      "archive",
      "names a schema. With schemas, each has its own archive: write the tables' names alone.",
    ]);
  if (spec.dropPartitions && spec.clock?.expression)
    problems.push(["dropPartitions", "cannot go with clock.expression: it needs the partition key as the clock."]);
  if (spec.dropPartitions && spec.archive?.target)
    problems.push(["dropPartitions", "cannot go with archive.target: a dropped partition is never read."]);
  for (const field of ["scanEvery", "undoFor"] as const)
    if (spec[field] === 0) problems.push([field, "must be at least 1s."]);
  return problems;
}

export const tableSpec = tableFields
  .check(({ value, issues }) => {
    for (const [field, message] of problemsOf(value))
      issues.push({ code: "custom", input: value, path: [field], message });
  })
  .transform(
    ({ maxAge = 0, subjects, ...spec }): TableSpec => ({
      ...spec,
      maxAge,
      subjects: subjects ?? { accounts: [], conversations: [], records: [] },
      ...(!subjects && { needsMap: true }),
      ...(!spec.clear && spec.stamp.length > 0 && { clear: {} }),
    }),
  );

export interface TableSpec extends TableFields {
  maxAge: number;
  subjects: NonNullable<TableFields["subjects"]>;
  /** It has no `subjects` of its own. */
  needsMap?: boolean;
  /** The DataMap stands for it, and nobody wrote it. */
  isFromMap?: boolean;
  /** Why the map has an erasure leave these rows. */
  keep?: string | undefined;
  /** It stands for an archive table, and nobody wrote it. */
  archived?: Archived;
}

/** With no clock and no condition, nothing is ever due but what an ErasureRequest names. */
export function servesErasureAlone({ clock, condition, archived }: RowSelection & { archived?: Archived }): boolean {
  return archived !== undefined || (!clock && !condition);
}

/** How long a sealed copy of what it deletes is needed: for an undo, or for an archive target. Undefined if it makes none. */
export function copyPeriod({ undoFor, archive }: Pick<TableSpec, "undoFor" | "archive">): number | undefined {
  return undoFor ?? archive?.keepFor;
}

/** It sets its `stamp`, and clears nothing. */
export function isSoftDelete({ clear }: Pick<TableSpec, "clear">): boolean {
  return clear !== undefined && Object.keys(clear).length === 0;
}

/** The tables whose rows go with the policy's own. */
export function dependentTables({ cascade, children }: TableSpec): string[] {
  return [...cascade, ...children.map(({ table }) => table)];
}

/** The policy's table, and then every other that it may write to. */
export function tablesNamedBy(spec: TableSpec): string[] {
  return [spec.name, ...dependentTables(spec), ...spec.setNull];
}

/** A spec with `schemas`, as it reads in one of them. A table that is named with no schema is the one in that schema. */
export function specInSchema(spec: TableSpec, schema: string): TableSpec {
  const table = (name: string): string => inSchema(name, schema);
  // A subject may be a column of another table, written as table.column.
  const columns = (names: string[]): string[] => names.map((name) => name.replace(/^(.+)(?=\.[^.]+$)/, table));
  const { accounts, conversations, records } = spec.subjects;
  const { archive } = spec;
  const dependents = Object.entries(archive?.dependents ?? {}).map((pair) => pair.map(table));
  return {
    ...spec,
    ...(archive?.table && { archive: { table: table(archive.table), dependents: Object.fromEntries(dependents) } }),
    name: table(spec.name),
    cascade: spec.cascade.map(table),
    setNull: spec.setNull.map(table),
    children: spec.children.map((child) => ({ ...child, table: table(child.table) })),
    subjects: { accounts: columns(accounts), conversations: columns(conversations), records: columns(records) },
  };
}
