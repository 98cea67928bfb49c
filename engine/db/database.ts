import type { ConstructorOptions } from "pg-boss";

export interface Sql {
  query<Row = unknown>(text: string, values?: unknown[]): Promise<Row[]>;
}

/** Server-side time-outs in milliseconds, so that a stuck process cannot delay a legal hold. */
export interface Limits {
  statement: number;
  lock: number;
  /** Turns sequential scans off, for work that always has an index. */
  byIndex?: boolean;
}

export const USUAL_LIMITS: Limits = { statement: 15_000, lock: 5000, byIndex: true };
/** For counts over a whole source, which take no locks. */
export const PATIENT_LIMITS: Limits = { statement: 300_000, lock: 5000 };

export interface Database extends Sql {
  transaction<T>(work: (tx: Sql) => Promise<T>, limits?: Limits): Promise<T>;
  /** Runs a statement that no transaction may be around, for as long as it takes. Behind a pooler, `settings` do not apply. */
  maintain(text: string, settings: Record<string, string>): Promise<void>;
  /** How pg-boss reaches this database, through the same connections. */
  jobOptions: Pick<ConstructorOptions, "db" | "backend">;
  close(): Promise<void>;
}

/** For a statement that always gives a row. */
export async function one<Row>(sql: Sql, text: string, values?: unknown[]): Promise<Row> {
  const [row] = await sql.query<Row>(text, values);
  if (row === undefined)
    throw new Error("Lapse's schema is missing a row that it always has. Restore the store whole.");
  return row;
}

export const LOCK_NOT_AVAILABLE = "55P03";

export function sqlState(error: unknown): string | undefined {
  return (error as { code?: string } | undefined)?.code;
}

/** An array literal for values that need no escaping beyond quotes, such as uuids and ctids. Far cheaper than the driver's. */
export function plainArray(values: readonly string[]): string {
  return values.length === 0 ? "{}" : `{"${values.join('","')}"}`;
}

const statementNames = new Map<string, string>();

/** Marks a fixed statement that takes longer to plan than to run, so that a session of Lapse's own plans it only once. */
export function plannedOnce(text: string): string {
  if (!statementNames.has(text)) statementNames.set(text, `lapse_${statementNames.size}`);
  return text;
}

export function statementName(text: string): string | undefined {
  return statementNames.get(text);
}

/** A list parameter of such a statement. Postgres would plan it again for each length of list that it could see. */
export function opaque(list: string): string {
  return `coalesce((SELECT ${list}))`;
}
