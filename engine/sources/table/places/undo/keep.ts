import { clockOf } from "../../../../db/transactions.sql.ts";
import type { Batch } from "../../../../expiry/engine.ts";
import { type Doomed, only, recordsOf } from "../../../../expiry/judge.ts";
import { copyPeriod, type TableSpec } from "../../../../rules/tablePolicy.ts";
import { verdict } from "../../../../rules/verdict.ts";
import { takenWith } from "../../cascade/cascade.ts";
import type { Edges } from "../../cascade/removal.ts";
import { specOf, type TablePlan } from "../../plan/plan.ts";
import type { Row } from "../../scan/row.ts";
import { rowIdentity } from "../../sql/fragments.sql.ts";
import { type RowKey, rowKey, rowsIn } from "../../sql/locations.sql.ts";
import type { Parameters } from "../../sql/parameters.ts";
import { archivedSubjectOf, asCopied, subjectTypeOf, type Texts } from "../copySubjects.ts";
import type { File, FileOrigin } from "../files.ts";
import { type CopyHead, sealCopy } from "./copy.ts";
import type { Content, CopiedRecord, CopiedRow, CopiedTable } from "./format.ts";
import { recordsIn } from "./records.ts";
import { readSession, readTexts, rowTexts } from "./rows.sql.ts";

/** The most that one batch copies. A row that has more, with its dependents, is blocked. */
export const COPY_BYTES = 32 * 1024 * 1024;

export interface Copying {
  /** As many of the rows as one copy can hold. */
  doomed: Doomed<Row>;
  tooLarge: Row[];
  /** Seals the destroyed rows into a copy. Returns the files of the rows that get no copy, to be purged now. */
  keep(gone: Doomed<Row>, files: Edges<File>, origins: FileOrigin[]): Promise<Map<Row, File[]>>;
}

/** For a policy that keeps copies: reads the rows that are about to go, and all that will go or change with them. */
export async function beginCopy(batch: Batch, plan: TablePlan, all: Doomed<Row>): Promise<Copying> {
  const { tx, policy, rules } = batch;
  const spec = specOf(policy) ?? {};
  const kindOf = (row: Row): "copied" | "uncopied" =>
    copyPeriod(spec) === undefined || row.listedBy ? "uncopied" : "copied";
  const { uncopied: erased = [], copied: wanted = [] } = Object.groupBy(recordsOf(all), kindOf);
  let [rows, tooLarge]: [Row[], Row[]] = [wanted, []];
  let texts = await readTouched(batch, plan, rows, erased);
  while (!texts) {
    if (rows.length === 1) tooLarge = rows;
    rows = rows.slice(0, rows.length === 1 ? 0 : Math.ceil(rows.length / 4));
    texts = await readTouched(batch, plan, rows, erased);
  }
  const [read, leftOut] = [texts, new Set(wanted.slice(rows.length))];

  async function keep(gone: Doomed<Row>, files: Edges<File>, purges: FileOrigin[]): Promise<Map<Row, File[]>> {
    if (wanted.length + files.size === 0) return new Map();
    const { uncopied = [], copied = [] } = Object.groupBy(recordsOf(gone), kindOf);
    // Erased rows come first, so that a dependent which they share with another row is left out of the copy.
    const shares = gone[0]?.record.cascade?.removal().shares([...uncopied, ...copied].map(rowKey));
    const shareOf = (row: Row): RowKey[] => shares?.get(rowKey(row)) ?? [rowKey(row)];
    const deleted = new Set([...(shares?.values() ?? [])].flat());
    const records: CopiedRecord[] = copied.map((row) => ({
      id: row.id,
      // A row that only loses its reference stays in its table, and has no place in an archive.
      rows: rowsOf(row, shareOf(row), read, deleted).filter(([, , , left]) => !(left && specOf(policy)?.archive)),
      files: files.size > 0 ? filesAt(shareOf(row), files) : undefined,
    }));
    if (records.length > 0) {
      const { head, empty } = await newCopy(batch, plan);
      const content: Content = { ...empty, purges, records };
      // A dependent may belong to an erased account. The copy is then judged at once, which takes that dependent out.
      const facts = rules.erasures.erasures.length > 0 ? await recordsIn(tx, rules, head, content) : [];
      const hasErased = facts.some((record) => verdict(record, policy, rules).erasures.length > 0);
      await sealCopy(batch, head, content, hasErased ? -Infinity : head.neededUntil);
    }
    return new Map(uncopied.map((row) => [row, filesAt(shareOf(row), files)]));
  }
  return { doomed: leftOut.size > 0 ? only(all, (row) => !leftOut.has(row)) : all, tooLarge, keep };
}

async function newCopy(
  { tx, policy, now }: Batch,
  plan: TablePlan,
): Promise<{ head: Omit<CopyHead, "id">; empty: Omit<Content, "records"> }> {
  const spec = specOf(policy) as TableSpec;
  const archive = spec.archive?.target;
  // The period starts after the delete, so that a stalled batch does not shorten it.
  const neededUntil = (await clockOf(tx)) + (copyPeriod(spec) ?? 0);
  return {
    head: { policyId: policy.id, sequence: null, destroyedAt: now, neededUntil, archive },
    empty: { format: 2, session: await readSession(tx), tables: described(plan, archive !== undefined), purges: [] },
  };
}

/** The row `t` as the JSON of a `CopiedRecord`, where nothing goes with it. */
export function copiedRecord(plan: TablePlan, parameters: Parameters): string {
  const texts = rowTexts({ ...plan, columns: plan.table.columns }, parameters);
  return `'{"id":' || to_json(${rowIdentity(plan)}) || ',"rows":[' || json_build_array(0, ${texts}) || ']}'`;
}

/** Seals records that `copiedRecord` has printed, with no need to parse them. */
export async function keepPrinted(batch: Batch, plan: TablePlan, records: string): Promise<void> {
  const { head, empty } = await newCopy(batch, plan);
  await sealCopy(batch, head, `${JSON.stringify(empty).slice(0, -1)},"records":[${records}]}`, head.neededUntil);
}

function filesAt(rows: readonly RowKey[], files: Edges<File>): File[] {
  return rows.flatMap((row) => files.get(row) ?? []);
}

function described(plan: TablePlan, isArchived: boolean): CopiedTable[] {
  return [plan, ...plan.cascade].map(({ table: { sql, oid, columns }, subjects }) => ({
    name: sql,
    columns: columns.map(({ name }) => name),
    stamps: plan.stamp.map(({ name }) => name),
    subjects: subjects.map(asCopied).map(isArchived ? archivedSubjectOf : subjectTypeOf),
    ...(isArchived && { baseTypes: columns.map(({ type, isArray }) => (isArray ? "" : type)) }),
    catalog: {
      oid,
      numbers: columns.map(({ number }) => number),
      types: columns.map(({ declaredSql }) => declaredSql),
    },
  }));
}

/** Reads the rows, and all that goes or changes with them. Undefined if that is too large for one copy. */
async function readTouched(
  { tx }: Batch,
  plan: TablePlan,
  rows: readonly Row[],
  erased: readonly Row[],
): Promise<Map<RowKey, CopiedRow> | undefined> {
  // Some rows go only because an erased row does too.
  const deleted = rows.length > 0 ? takenWith([...rows, ...erased]) : [];
  let unread = [...new Set([...deleted, ...(rows[0]?.cascade?.changedBy(deleted) ?? [])])];
  const found = new Map<RowKey, CopiedRow>();
  let room = COPY_BYTES;
  for (const [index, { table, subjects }] of [plan, ...plan.cascade].entries()) {
    const own = rowsIn(unread, table.family);
    if (own.length === 0) continue;
    const expressions = plan.clear.flatMap(({ expression }) => expression ?? []);
    const texts = await readTexts(tx, { table, columns: table.columns, subjects, expressions }, own, room);
    if (texts.rows.length < own.length) return undefined;
    for (const [key, values, named] of texts.rows) {
      const left = plan.clear.length > 0 && leftBy(plan, values.splice(table.columns.length));
      found.set(key, left ? [index, values, named, left] : [index, values, named]);
    }
    room -= texts.bytes;
    unread = unread.filter((key) => !found.has(key));
  }
  return found;
}

/** What clearing leaves in a row, given the values of its expressions. */
function leftBy({ clear }: TablePlan, computed: Texts): Record<string, string | null> {
  const values = clear.filter(({ isStamp }) => !isStamp);
  return Object.fromEntries(
    values.map(({ column, value, expression }) => [column.name, expression ? (computed.shift() ?? null) : value]),
  );
}

/** One record's rows: the row itself, its `share` of the deleted dependents, and then the rows that were changed. */
function rowsOf(
  { cascade }: Row,
  share: readonly RowKey[],
  texts: ReadonlyMap<RowKey, CopiedRow>,
  deleted: ReadonlySet<RowKey>,
): CopiedRow[] {
  const changed = (at: RowKey, left: Record<string, string | null>): CopiedRow[] => {
    const [table, values, subjects] = texts.get(at) ?? [];
    return table === undefined || !values || !subjects ? [] : [[table, values, subjects, left]];
  };
  const changes = share.flatMap((each) => cascade?.changesBy(each) ?? []).filter((change) => !deleted.has(change.row));
  return [
    ...share.map((each) => texts.get(each) as CopiedRow),
    ...changes.flatMap((change) => changed(change.row, Object.fromEntries(change.columns.map((name) => [name, null])))),
  ];
}
