import { parquetMetadata, parquetRead, type SchemaElement } from "hyparquet";
import { parquetWriteBuffer } from "hyparquet-writer";
import type { Texts } from "../copySubjects.ts";
import type { CopiedTable } from "../undo/format.ts";
import { type ColumnType, TEXT, typesOf, type Value } from "./columnTypes.ts";

type Values = (Value | null)[];

/** One table's rows as a file. It is read again at once, and this throws unless every value comes back. */
export async function writeParquet(table: CopiedTable, rows: readonly Texts[]): Promise<Uint8Array> {
  const columns = typesOf(table).map((natural, at) => {
    const texts = rows.map((row) => row[at] ?? null);
    const values = texts.map((text) => (text === null ? null : natural.parse(text)));
    // Nothing is rounded: if one value does not fit, the column is text in this file.
    const [type, data] = values.includes(undefined) ? [TEXT, texts] : [natural, values as Values];
    return { name: table.columns[at] as string, type, data };
  });
  const elements = columns.map(
    ({ name, type }): SchemaElement => ({ name, repetition_type: "OPTIONAL", ...type.element }),
  );
  const file = parquetWriteBuffer({
    schema: [{ name: "root", num_children: columns.length }, ...elements],
    // Looking for a dictionary costs more time than it saves space, except in text.
    columnData: columns.map(({ name, type, data }) => ({ name, data, ...(type !== TEXT && { encoding: "PLAIN" }) })),
    rowGroupSize: rows.length,
    kvMetadata: [
      { key: "lapse.table", value: table.name },
      { key: "lapse.types", value: JSON.stringify(table.catalog?.types) },
    ],
  });
  const read = await readColumns(file, table);
  const changed = columns.find(({ data }, at) => !data.every((value, row) => isSame(value, read[at]?.values[row])));
  if (changed) throw new Error(`Column ${changed.name} of ${table.name} does not come back from Parquet as it was`);
  return new Uint8Array(file);
}

function isSame(written: Value | null, read: Value | null | undefined): boolean {
  return written instanceof Uint8Array && read instanceof Uint8Array
    ? Buffer.compare(written, read) === 0
    : Object.is(written, read);
}

export async function readParquet(bytes: Uint8Array, table: CopiedTable): Promise<Texts[]> {
  const columns = await readColumns(new Uint8Array(bytes).buffer, table);
  return Array.from(columns[0]?.values ?? [], (_, row) =>
    columns.map(({ type, values }) => (values[row] === null ? null : type.print(values[row] as never))),
  );
}

async function readColumns(file: ArrayBuffer, table: CopiedTable): Promise<{ type: ColumnType; values: Values }[]> {
  const metadata = parquetMetadata(file);
  const isText = ({ converted_type }: SchemaElement): boolean => converted_type === "UTF8";
  const columns = typesOf(table).map((natural, at) => ({
    type: isText(metadata.schema[at + 1] as SchemaElement) ? TEXT : natural,
    values: [] as Values,
  }));
  // The library would round times and decimals, and drop a byte order mark from text, so it is told of no such types.
  const schema = metadata.schema.map((element) => ({ ...element, converted_type: undefined, logical_type: undefined }));
  await parquetRead({
    file,
    metadata: { ...metadata, schema },
    utf8: false,
    onComplete(rows): void {
      for (const [at, column] of columns.entries()) {
        const { read = (value: Value): Value => value } = column.type;
        column.values = rows.map((row) => (row[at] === null || row[at] === undefined ? null : read(row[at] as never)));
      }
    },
  });
  return columns;
}
