export interface SqlName {
  schema: string;
  name: string;
}

const PART = `("(?:[^"]|"")+"|[^".]+?)`;
const QUALIFIED = new RegExp(String.raw`^\s*(?:${PART}\s*\.\s*)?${PART}\s*$`);

function unquote(part: string): string {
  return part.slice(1, -1).replaceAll('""', '"');
}

/** What one part of a name may mean: as SQL reads it, and then as it was typed. */
export function readingsOf(part: string): string[] {
  return /^".+"$/s.test(part)
    ? [unquote(part)]
    : [...new Set([part.replace(/[A-Z]/g, (letter) => letter.toLowerCase()), part])];
}

/** The tables that a written name may mean, likeliest first. One with no schema is in public. */
export function tableReadings(text: string): SqlName[] {
  const [, schema = "public", name] = QUALIFIED.exec(text) ?? [];
  if (name === undefined) return [];
  return readingsOf(schema).flatMap((inSchema) => readingsOf(name).map((each) => ({ schema: inSchema, name: each })));
}

export function namesSchema(text: string): boolean {
  return QUALIFIED.exec(text)?.[1] !== undefined;
}

/** The name in this schema, unless it has one of its own. */
export function inSchema(text: string, schema: string): string {
  const written = /^[a-z_][a-z0-9_]*$/.test(schema) ? schema : `"${schema.replaceAll('"', '""')}"`;
  return namesSchema(text) ? text : `${written}.${text.trim()}`;
}

/** Names from the database for a sentence, each in backticks. */
export function namesInWords(names: readonly string[]): string {
  return new Intl.ListFormat("en-GB").format(names.map((name) => `\`${name}\``));
}

/** Whether two names can stand for one table, however each is spelt. */
export function isSameTable(first: string, second: string): boolean {
  const readings = new Set(tableReadings(first).map((each) => JSON.stringify(each)));
  return tableReadings(second).some((each) => readings.has(JSON.stringify(each)));
}

const SCHEMAS_NAMED = 10;

export function schemasInWords(schemas: readonly string[]): string {
  const more = schemas.length > SCHEMAS_NAMED ? [`${schemas.length - SCHEMAS_NAMED} more`] : [];
  const list = new Intl.ListFormat("en-GB").format([...schemas.slice(0, SCHEMAS_NAMED), ...more]);
  return `schema${schemas.length > 1 ? "s" : ""} ${list}`;
}
