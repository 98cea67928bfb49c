import { parse } from "csv-parse/sync";
import { Refusal } from "../engine/rules/refusal.ts";

export const LARGEST_LIST = 16 * 1024 * 1024;
const SEPARATORS = [",", ";", "\t", "|"];
const ACCOUNT_HEADING =
  /^((account|customer|client|user|member|custodian)s?(id|ids|no|nr|number|name)?|ids?|e?mails?(address)?)$/;
/** What an id looks like, and a title does not. */
const ID_SHAPE = /^\S*[\d@]\S*$/;
/** A spreadsheet's note of its separator, and the fence around a list that was pasted from a chat or a ticket. */
const NOT_DATA = /^(sep=.?|```+\w*)$/i;

interface Line {
  number: number;
  cells: string[];
}

export interface AccountList {
  accounts: string[];
  /** Lines above the accounts, which were taken for a title and a header. */
  skipped: string[];
}

function refuse(message: string): never {
  throw new Refusal("invalid", message);
}

function plain(heading: string): string {
  return heading.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
}

/** The accounts in a list with one on each line, or in a column of a spreadsheet's CSV. Ids stay text, as they were written. */
export function readAccountList(bytes: Buffer, column: string | undefined): AccountList {
  if (bytes.length > LARGEST_LIST) refuse("The file is larger than the limit of 16 MiB.");
  const readings = SEPARATORS.flatMap((separator) => linesOf(bytes, separator));
  if (readings.length === 0) refuse("The file cannot be read as CSV: a quotation mark is never closed.");
  const width = (lines: Line[]): number => lines.reduce((sum, { cells }) => sum + cells.length, 0);
  const isHeading = (cell: string): boolean =>
    column === undefined ? ACCOUNT_HEADING.test(plain(cell)) : plain(cell) === plain(column);
  const filled = (line: Line | undefined): number => line?.cells.filter(Boolean).length ?? 0;
  // A title can have such a word too. It has fewer cells than the header, or stands above it.
  const isBetter = (line: Line, best: Line | undefined): boolean =>
    filled(line) > filled(best) || (filled(line) === filled(best) && line.cells.join() !== best?.cells.join());
  const headerOf = (lines: Line[]): Line | undefined =>
    lines
      .filter(({ cells }) => cells.some(isHeading))
      .reduce<Line | undefined>((best, line) => (isBetter(line, best) ? line : best), undefined);
  // The separator is the one that finds the header, and else the one that cuts the most.
  const rank = (lines: Line[]): number => filled(headerOf(lines)) * LARGEST_LIST + width(lines);
  const lines = readings.reduce((best, each) => (rank(each) > rank(best) ? each : best));
  if (lines.some(({ cells }) => cells.some((cell) => /[\0\uFFFD]/.test(cell))))
    refuse('The file is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".');

  const header = headerOf(lines);
  const { above, found } = header ? belowHeader(lines, header, isHeading) : withoutHeader(lines, column);
  const accounts = [...new Set(found.map(({ number, cells: [cell = ""] }) => accountIn(cell, number)))];
  if (accounts.length === 0) refuse("The file has no accounts.");
  return { accounts, skipped: above.map(({ cells }) => cells.filter(Boolean).join(", ")) };
}

/** The lines that have anything in them. None at all if the text is not CSV with this separator. */
function linesOf(bytes: Buffer, delimiter: string): Line[][] {
  try {
    const options = {
      delimiter,
      bom: true,
      relax_column_count: true,
      relax_quotes: true,
      ltrim: true,
      info: true,
      record_delimiter: ["\r\n", "\n", "\r"],
    };
    const records = parse(bytes, options) as unknown as { record: string[]; info: { lines: number } }[];
    const lines = records.map(({ record, info }) => ({ number: info.lines, cells: record.map((cell) => cell.trim()) }));
    return [lines.filter(({ cells }) => cells.some(Boolean) && !NOT_DATA.test(cells[0] ?? ""))];
  } catch {
    return [];
  }
}

function belowHeader(
  lines: Line[],
  header: Line,
  isHeading: (cell: string) => boolean,
): { above: Line[]; found: Line[] } {
  const headings = header.cells.filter(isHeading);
  if (headings.length > 1)
    refuse(`Several columns may have the accounts: ${headings.join(", ")}. Choose one with --column.`);
  const [at, index] = [lines.indexOf(header), header.cells.findIndex(isHeading)];
  const above = lines.slice(0, at + 1);
  // An account that happens to be called "user" must not drop those above it.
  if (
    above.slice(0, -1).filter(({ cells }) => cells[index] && !/\s/.test(cells[index]) && !isHeading(cells[index]))
      .length > 1
  )
    refuse(`Line ${header.number} looks like a header, and has ${at} lines above it. Remove either.`);
  const rows = lines.slice(at + 1).filter(({ cells }) => cells[index] !== header.cells[index]);
  const uneven = rows.find(
    ({ cells }) => !cells[index] || cells.slice(header.cells.findLastIndex(Boolean) + 1).some(Boolean),
  );
  if (uneven)
    refuse(
      `Line ${uneven.number} has ${uneven.cells[index] ? "more cells than the header" : `nothing under ${headings[0]}`}. Mend or remove it.`,
    );
  return { above, found: rows.map(({ number, cells }) => ({ number, cells: cells.slice(index) })) };
}

function withoutHeader(lines: Line[], column: string | undefined): { above: Line[]; found: Line[] } {
  const filled = lines.map(({ number, cells }) => ({ number, cells: cells.filter(Boolean) }));
  const widest = filled.reduce((most, line) => (line.cells.length > most.cells.length ? line : most), {
    number: 0,
    cells: [],
  });
  const headings = `Its columns seem to be: ${widest.cells.slice(0, 30).join(", ")}.`;
  if (column !== undefined) refuse(`No column is called ${column}. ${headings}`);
  if (filled.length === 1) return { above: [], found: widest.cells.map((cell) => ({ ...widest, cells: [cell] })) };

  const isId = ({ cells }: Line): boolean => cells.length === 1 && ID_SHAPE.test(cells[0] ?? "");
  const first = filled.findIndex(isId);
  // Names such as "alice" and "bob2" are a list too, so a single word above the ids may be either.
  const hasTitle = first > 0 && filled.slice(first).every(isId);
  const unclear = hasTitle
    ? filled.slice(0, first).find(({ cells }) => cells.length === 1 && /^\S+$/.test(cells[0] ?? ""))
    : undefined;
  if (unclear)
    refuse(
      `Line ${unclear.number} may be a header or an account. Pass --column ${unclear.cells[0]}, or put a line "account" above it.`,
    );
  const found = hasTitle ? filled.slice(first) : filled;
  if (found.some(({ cells }) => cells.length > 1))
    refuse(`The file has several columns. Name the one with the accounts in --column. ${headings}`);
  return { above: hasTitle ? filled.slice(0, first) : [], found };
}

/** Undoes what people do to keep leading zeros in a spreadsheet, and refuses what a spreadsheet has done to a number. */
function accountIn(cell: string, line: number): string {
  if (/^\d+([.,]\d+)?E\+\d+$|^\d+[.,]0+$|^\d{1,3}([,\u00a0 ]\d{3})+$|^#(REF|VALUE|N\/A|NAME|#)/i.test(cell))
    refuse(
      `Line ${line} has ${cell}, which a spreadsheet has reformatted. Format the column as text, and enter the ids again.`,
    );
  return cell.replace(/^="(.*)"$/, "$1").replace(/^'(?=\d+$)/, "");
}
