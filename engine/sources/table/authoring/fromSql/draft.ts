import pg from "pg";
import { DAY, formatDuration } from "../../../../rules/duration.ts";
import { check, inOneLine } from "../../../../rules/problems.ts";
import { Refusal } from "../../../../rules/refusal.ts";
import { tableReadings } from "../../../../rules/sqlName.ts";
import { type TableSpec, tableSpec } from "../../../../rules/tablePolicy.ts";
import { checkSql, writesOf } from "../../sql/expression.ts";
import { Printer } from "../../sql/printer.ts";
import { loadParser, type Node, SqlProblem, type Table } from "../../sql/tree.ts";
import { archiveName, type DraftArchive, schemaOf } from "../archives.ts";
import { type Clearing, clearingIn } from "./assignments.ts";
import type { Cleanup } from "./cleanup.ts";
import { allOf, type Constant, clockIn, columnOf, columnTestIn } from "./parts.ts";

/** A policy's `spec.table`, as it would be written. */
export interface Draft extends Partial<Clearing> {
  name: string;
  clock?: { column?: string; expression?: string; timeZone?: string };
  maxAge?: string;
  where?: { column: string; operator: string; values?: Constant[] }[];
  condition?: string;
  children?: { table: string; on: Record<string, string> }[];
  archive?: DraftArchive;
}

/** What only a database can say of a clock. */
export interface ClockFacts {
  type: string;
  timeZone: string;
  isIndexed: boolean;
}

export class Drafter {
  readonly #needsQuotes: (name: string) => boolean;

  private constructor(needsQuotes: (name: string) => boolean) {
    this.#needsQuotes = needsQuotes;
  }

  static async load(): Promise<Drafter> {
    const { loadModule, scanSync } = await loadParser();
    await loadModule();
    return new Drafter((name) => !/^[a-z_][a-z0-9_]*$/.test(name) || (scanSync(name).tokens[0]?.keywordKind ?? 0) > 1);
  }

  nameOf({ schemaname = "public", relname = "" }: Table): string {
    return `${this.#quoted(schemaname)}.${this.#quoted(relname)}`;
  }

  /** `factsOf` is undefined without a database, where a clock is taken to have a zone. */
  async draft(cleanup: Cleanup, factsOf?: (clock: Node) => Promise<ClockFacts>): Promise<Draft> {
    const { write, tests } = cleanup;
    // A test that becomes a field is not printed below, and has to pass the allow-list too.
    this.#print(cleanup, allOf(tests));
    const children = cleanup.children.map((child) => ({ table: this.nameOf(child.cleanup.write.table), on: child.on }));
    const clockTests = tests.flatMap((test) => {
      const found = clockIn(test);
      return found ? { ...found, test } : [];
    });
    const clocks = await Array.fromAsync(clockTests, async (each) => ({ ...each, facts: await factsOf?.(each.clock) }));
    // A date's age counts from the end of its day, and SQL's from the start.
    const shift = ({ facts }: (typeof clocks)[number]): number => (facts?.type === "date" ? DAY : 0);
    const merit = ({ clock, facts }: (typeof clocks)[number]): number =>
      Number(facts?.isIndexed ?? false) * 2 + Number(columnOf(clock) !== undefined);
    const [chosen] = clocks
      .filter((each) => each.age.milliseconds >= shift(each))
      .sort((first, second) => merit(second) - merit(first));
    const column = columnOf(chosen?.clock);
    // Months differ in length, so the test stays, and the clock only says where to look.
    const others = tests.filter((test) => test !== chosen?.test || chosen.age.isCalendar);
    const where = chosen ? others.flatMap((test) => columnTestIn(test) ?? []).slice(0, 16) : [];
    const taken = where.map((entry) => JSON.stringify(entry));
    const rest = allOf(others.filter((test) => !taken.includes(JSON.stringify(columnTestIn(test)))));
    const isLocal = chosen?.facts && chosen.facts.type !== "timestamptz";
    return {
      name: this.nameOf(write.table),
      ...(chosen && {
        clock: {
          ...(column ? { column } : { expression: this.#print(cleanup, chosen.clock) }),
          ...(isLocal && { timeZone: chosen.facts?.timeZone }),
        },
        maxAge: formatDuration(chosen.age.milliseconds - shift(chosen)),
      }),
      ...(where.length > 0 && { where }),
      ...(rest && { condition: this.#print(cleanup, rest) }),
      ...(write.assignments && clearingIn(write.assignments)),
      ...(children.length > 0 && { children }),
      ...this.#archiveOf(cleanup),
    };
  }

  #archiveOf({ write: { copy, table }, children }: Cleanup): Pick<Draft, "archive"> {
    const writes = children.map(({ cleanup }) => cleanup.write);
    const copied = writes.find((write) => write.copy)?.table.relname;
    if (!copy && copied)
      throw new SqlProblem(
        `The job archives the rows of ${copied} that refer to these, and a policy archives all its tables or none. Archive these too, or keep the job.`,
        table,
      );
    if (!copy) return {};
    const name = this.nameOf(copy.table);
    const pairs = writes.map((write) => [
      this.nameOf(write.table),
      write.copy ? this.nameOf(write.copy.table) : archiveName(write.table.relname ?? "", schemaOf(name)),
    ]);
    return { archive: { table: name, ...(pairs.length > 0 && { dependents: Object.fromEntries(pairs) }) } };
  }

  #quoted(name: string): string {
    return this.#needsQuotes(name) ? pg.escapeIdentifier(name) : name;
  }

  #print({ write: { table }, alias }: Cleanup, tree: Node | undefined): string {
    return new Printer({
      row: { name: alias, alias: this.#quoted(table.relname ?? ""), columns: undefined, role: "row" },
      tableOf: () => ({ relation: undefined, isOwn: false }),
      needsQuotes: this.#needsQuotes,
    }).print(tree);
  }
}

/** A policy archives every dependent, which the job may not. */
export function addedArchiveNotes({ children }: Cleanup, { archive }: Draft): string[] {
  const copied = children.flatMap(({ cleanup: { write } }) => (write.copy ? write.table.relname : []));
  return Object.entries(archive?.dependents ?? {})
    .filter(([from]) => !copied.includes(tableReadings(from)[0]?.name))
    .map(
      ([from, to]) =>
        `The job deletes rows of ${from} with no copy. The policy moves them to ${to}, which has to exist.`,
    );
}

export async function validated(draft: Draft): Promise<TableSpec> {
  const { value, problems } = check(tableSpec, { ...draft, subjects: {} }, ["spec", "table"]);
  const refused = value ? await checkSql(value, writesOf(value)) : problems;
  if (!value || refused.length > 0)
    throw new Refusal(
      "invalid",
      `No policy can say this. ${inOneLine(refused)}${draft.condition ? ` The condition would be: ${draft.condition}` : ""}`,
    );
  return value;
}
