// What an undo copy holds. These are stored formats.

import type { StoredSubject, SubjectType, Texts } from "../copySubjects.ts";
import type { File, FileOrigin } from "../files.ts";

/** A row's columns as text. For a row that was changed and not deleted, `left` has the new values. */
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
  /** Worked out each time that an archived record is judged, and not stored. */
  minimumClocks?: Readonly<Record<string, number>> | undefined;
}

export interface CopiedTable {
  name: string;
  columns: string[];
  stamps: string[];
  subjects: SubjectType[];
  /** Finds the table and its columns again after a rename, and has the columns' types at the time. */
  catalog?: { oid: number; numbers: number[]; types: string[] };
  /** In an archive: each column's type with any domain looked through, or "" for an array. */
  baseTypes?: string[];
}

/** What one batch destroyed. */
export interface Content {
  format: 2;
  /** Missing in older copies, whose values are printed in the database's own styles and not in Lapse's. */
  session?: { oidEpoch: string; monetary: string };
  tables: CopiedTable[];
  /** The columns that name the records' files, with the targets to purge them from when the copy ends. */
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
