import { z } from "zod";
import { reason } from "./hold.ts";
import { ACCOUNT, personIn, personName } from "./people.ts";
import { guardSpec } from "./policy.ts";
import { isSameTable } from "./sqlName.ts";
import { type ClearedValue, clearedColumns, columnName, rowSelection, tableName } from "./tablePolicy.ts";

const UNTYPED = { "x-kubernetes-preserve-unknown-fields": true };
const MOST_TABLES = 1000;

/** One name, or for a key of several columns a list. */
function oneOrSeveral(name: z.ZodString, description: string): z.ZodType<string[], string | string[]> {
  return z
    .union([name, z.array(name).min(1).max(8)], { error: "must be a name, or a list of names." })
    .transform((names) => [names].flat())
    .meta({ ...UNTYPED, description });
}

const qualifiedColumn = z
  .string()
  .max(400)
  .regex(/.\../, "must be a table and its column, such as public.customer.id.");
const lowerName = personName.transform((name) => name.toLowerCase());

const link = z
  .strictObject({
    column: oneOrSeveral(
      columnName,
      "Its column, or the columns of a key. Alone, it follows their foreign key.",
    ).optional(),
    references: oneOrSeveral(
      qualifiedColumn,
      "What the column refers to, where there is no foreign key: public.customer.id.",
    ).optional(),
    identifier: lowerName.describe("The identifier that the column has, such as email.").optional(),
    path: z
      .string()
      .min(1)
      .max(256)
      .describe("In a JSON column: the keys that lead to the value, such as user.id.")
      .optional(),
    referencedBy: oneOrSeveral(
      qualifiedColumn,
      "In place of column: another table's column that refers to this one.",
    ).optional(),
  })
  .check(({ value, issues }) => {
    const { column, references, identifier, path, referencedBy } = value;
    const message = [
      !column === !referencedBy && "needs exactly one of column and referencedBy.",
      referencedBy && (references || identifier || path) && "has referencedBy, which goes with no other field.",
      references && identifier && "has both references and identifier. Keep one.",
      path && !references && !identifier && "has a path, which needs references or identifier.",
      references && references.length !== column?.length && "needs as many references as columns.",
      (identifier || path) && column?.length !== 1 && "needs a single column for an identifier or a path.",
    ].find(Boolean);
    if (message) issues.push({ code: "custom", input: value, message });
  });

const erase = z
  .union(
    [
      z.string().trim().toLowerCase().pipe(z.literal("delete")),
      z.strictObject({ clear: clearedColumns, stamp: z.array(columnName).max(16).optional() }),
      z.strictObject({ keep: reason }),
    ],
    { error: "must be delete, { clear: { COLUMN: VALUE } } with at least one column, or { keep: REASON }." },
  )
  .transform((action): Erase => (action === "delete" ? {} : action))
  .meta({
    ...UNTYPED,
    description:
      "What an erasure does to a person's rows: delete, { clear, stamp } as in a policy, or { keep: REASON }.",
  });

/** With none of these, the row is deleted. */
export interface Erase {
  clear?: Record<string, ClearedValue>;
  stamp?: string[] | undefined;
  keep?: string;
}

const entry = z.strictObject({
  belongsTo: z.array(link).max(16).describe("What makes a row someone's. Other foreign keys do not.").default([]),
  erase: erase.optional(),
  personal: z.boolean().describe("With false, no row is anyone's.").default(true),
});

const kind = z.strictObject({
  table: tableName.describe("The table with a row for each such person. One is known by its primary key."),
  identifiers: z
    .record(personName, columnName)
    .describe("Other names for such a person, each with its column. `account` is what messages and external ids use.")
    .default({}),
});

function lowerKeys<T>(named: Record<string, T>): Record<string, T> {
  return Object.fromEntries(Object.entries(named).map(([name, value]) => [name.toLowerCase(), value]));
}

const fields = z.strictObject({
  store: rowSelection.shape.store,
  people: z
    .record(personName, kind)
    .meta({ description: "The kinds of person, by name.", maxProperties: 32 })
    .default({}),
  tables: z.record(tableName, entry).meta({ description: "Each table, as SQL spells it.", maxProperties: MOST_TABLES }),
  guard: guardSpec.describe("How much of one table an erasure may take before it needs approval.").prefault({}),
});

export interface MapEntry extends z.output<typeof entry> {
  /** Set if the table is an archive: its source's entry. */
  archiveOf?: string | undefined;
  /** Nobody wrote the entry, and it is its source's. */
  isInherited?: boolean;
}

export interface DataMapSpec extends z.output<typeof fields> {
  tables: Record<string, MapEntry>;
}

export type MapLink = z.output<typeof link>;

/** The entry that a table's name stands for, however either is spelt. */
export function entryNamed({ tables }: DataMapSpec, name: string): string | undefined {
  return name in tables ? name : Object.keys(tables).find((key) => isSameTable(name, key));
}

function problemsOf(spec: DataMapSpec): [path: string[], message: string][] {
  const problems: [string[], string][] = [];
  if (Object.keys(spec.tables).length > MOST_TABLES) return [[["tables"], `has more than ${MOST_TABLES} tables.`]];
  const kinds = Object.keys(spec.people).map((name) => name.toLowerCase());
  const peopleTables = Object.values(spec.people).map(({ table }) => entryNamed(spec, table));
  for (const [index, [name, { table, identifiers }]] of Object.entries(spec.people).entries()) {
    const own = peopleTables[index];
    const clash = Object.keys(identifiers).find((each) => kinds.includes(each.toLowerCase()));
    const message = [
      name.toLowerCase() === ACCOUNT &&
        "is the name of an identifier. Call this kind of person something else, such as user.",
      kinds.indexOf(name.toLowerCase()) < index && "is named twice.",
      clash && `has the identifier ${clash}, which is the name of a kind of person.`,
      !(own && spec.tables[own]?.personal) && `needs ${table} under tables, with its erase.`,
      peopleTables.indexOf(own) < index && "has the table of another kind of person.",
    ].find(Boolean);
    if (message) problems.push([["people", name], message]);
  }
  for (const [name, { belongsTo, erase, personal }] of Object.entries(spec.tables)) {
    const message = [
      !personal && (erase || belongsTo.length > 0) && "has personal: false, which goes with no other field.",
      personal &&
        belongsTo.length === 0 &&
        !peopleTables.includes(name) &&
        "needs belongsTo, or personal: false, unless it is under people.",
      personal && !erase && "needs erase: delete, { clear: … } or { keep: REASON }.",
    ].find(Boolean);
    if (message) problems.push([["tables", name], message]);
  }
  return problems;
}

export const dataMapSpec = fields
  .check(({ value, issues }) => {
    for (const [path, message] of problemsOf(value)) issues.push({ code: "custom", input: value, path, message });
  })
  .describe("Who the people are, and which rows are whose.")
  .transform((spec): DataMapSpec => {
    const people = Object.entries(spec.people).map(([name, each]) => [
      name,
      { ...each, identifiers: lowerKeys(each.identifiers) },
    ]);
    return { ...spec, people: lowerKeys(Object.fromEntries(people)) };
  });

/** A namespace's map in one store. One that is deleted stays for as long as a hold may rely on it. */
export interface DataMap {
  name: string;
  deleted: boolean;
  spec: DataMapSpec;
}

/** The kinds of person and the identifiers by which these maps can find anything. */
export function namesIn(maps: readonly DataMap[]): Set<string> {
  return new Set(
    maps.flatMap(({ spec: { people, tables } }) => [
      ...Object.entries(people).flatMap(([name, { identifiers }]) => [name, ...Object.keys(identifiers)]),
      ...Object.values(tables).flatMap(({ belongsTo }) => belongsTo.flatMap(({ identifier }) => identifier ?? [])),
    ]),
  );
}

/** Says so if these accounts name people in a way that none of the maps knows. */
export function unknownPeople(maps: readonly DataMap[], accounts: readonly string[]): string | undefined {
  const known = namesIn(maps);
  const unknown = new Set(accounts.flatMap((account) => personIn(account)?.identifier ?? [])).difference(known);
  if (unknown.size === 0) return undefined;
  if (maps.length === 0)
    return "It names people, and no DataMap is in force in its namespace. Apply one, or name accounts.";
  return `The DataMap has no kind of person or identifier named ${[...unknown].join(" or ")}. It has: ${[...known].join(", ")}.`;
}

export function mapInWords({ people, tables }: DataMapSpec): string {
  const personal = Object.values(tables).filter((each) => each.personal).length;
  return `${personal} of ${Object.keys(tables).length} tables are personal; people: ${Object.keys(people).join(", ") || "none"}`;
}
