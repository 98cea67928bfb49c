// What an undo copy holds. These are stored formats.

import type { StoredSubject, SubjectType, Texts } from "../copySubjects.ts";
import type { File, FileOrigin } from "../files.ts";

/** Each column as text. A row that stayed has the columns that were changed, and what was left in them. */
export type CopiedRow = [
  table: number,
  values: Texts,
  subjects: StoredSubject["value"][],
  left?: Record<string, string | null>,
];

/** One destroyed row, and after it all that went or changed with it. */
export interface CopiedRecord {
  id: string;
  rows: CopiedRow[];
  files?: File[] | undefined;
}

export interface CopiedTable {
  name: string;
  columns: string[];
  stamps: string[];
  subjects: SubjectType[];
  /** By which it and its columns are known after a rename, and what their types were. */
  catalog?: { oid: number; numbers: number[]; types: string[] };
}

/** What one batch destroyed. */
export interface Content {
  format: 2;
  /** Without it, the values were printed in the database's own styles, and not in those that Lapse pins. */
  session?: { oidEpoch: string; monetary: string };
  tables: CopiedTable[];
  /** Where the records' files are owed once the copy ends. */
  purges: FileOrigin[];
  records: CopiedRecord[];
}

interface FirstFormat {
  format: 1;
  tables: CopiedTable[];
  purge?: { targets: string[]; column: string };
  records: (CopiedRecord & { file?: string })[];
}

export function upgraded(stored: Content | FirstFormat): Content {
  if (stored.format === 2) return stored;
  const { tables, purge, records } = stored;
  return {
    format: 2,
    tables,
    purges: purge ? [{ ...purge, table: tables[0]?.name ?? "", cleared: records[0]?.rows[0]?.[3] ?? {} }] : [],
    records: records.map(({ id, rows, file }) => ({ id, rows, files: file ? [[0, file]] : undefined })),
  };
}

export function withOnly(content: Content, records: readonly CopiedRecord[]): Content {
  return { ...content, records: records.map(({ id, rows, files }) => ({ id, rows, files })) };
}
