import { type Command, InvalidArgumentError, Option } from "commander";
import { count } from "../engine/rules/count.ts";
import { NAMESPACE_NAME } from "../engine/rules/resource.ts";

export interface OutputOptions {
  output: "text" | "json";
}

export function withOutputOption(command: Command): Command {
  const format = (text: string): string => {
    if (!/^(text|json)$/i.test(text)) throw new InvalidArgumentError("Write text or json.");
    return text.toLowerCase();
  };
  return command.addOption(new Option("-o, --output <format>", "text or json").argParser(format).default("text"));
}

export function namespaceOption(description: string): Option {
  return new Option("-n, --namespace <name>", description).argParser((text) => {
    if (!NAMESPACE_NAME.test(text))
      throw new InvalidArgumentError("A namespace is lower-case letters, digits and dashes.");
    return text;
  });
}

/** Prints a report as JSON, or as the lines that `asText` makes of it. */
export function print<T>({ output }: OutputOptions, report: T, asText: (report: T) => string[]): void {
  console.log(output === "json" ? JSON.stringify(report, null, 2) : asText(report).map(printable).join("\n"));
}

/** Users' text must not be able to drive the terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, " ");
}

export { count };

/** Rows in aligned columns. */
export function table(rows: readonly (readonly (string | number)[])[]): string[] {
  const cells = rows.map((row) => row.map((cell) => (typeof cell === "number" ? count(cell) : cell)));
  const width = (column: number): number =>
    cells.reduce((widest, row) => Math.max(widest, row[column]?.length ?? 0), 0);
  const widths = (cells[0] ?? []).map((_, column) => width(column));
  return cells.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join("  ")
      .trimEnd(),
  );
}
