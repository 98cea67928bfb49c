import { createReadStream, existsSync } from "node:fs";
import { type Command, InvalidArgumentError, Option } from "commander";
import pg from "pg";
import { PATIENT_LIMITS } from "../../engine/db/database.ts";
import { API_VERSION } from "../../engine/rules/resource.ts";
import { readingsOf } from "../../engine/rules/sqlName.ts";
import { readPiped } from "../../engine/runtime/yamlFile.ts";
import type { Comparison, Counts } from "../../engine/sources/table/authoring/fromSql/compare.ts";
import { LONGEST_SCRIPT, translateSql } from "../../engine/sources/table/authoring/fromSql/fromSql.ts";
import type { Refused } from "../../engine/sources/table/authoring/fromSql/refusals.ts";
import type { Translation } from "../../engine/sources/table/authoring/fromSql/translate.ts";
import { type Suggestion, suggest } from "../../engine/sources/table/authoring/suggest.ts";
import { suggestMap } from "../../engine/sources/table/authoring/suggestMap.ts";
import { currentRole } from "../../engine/sources/table/catalog/relations.sql.ts";
import { warnOfHosts } from "../hostWarnings.ts";
import { chooseStores, type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { asManifestText } from "../manifests.ts";
import { count, namespaceOption, type OutputOptions, print, printable, withOutputOption } from "../output.ts";
import { showMap } from "./suggestMap.ts";

interface SuggestOptions extends InstallationOptions, OutputOptions {
  namespace: string;
  store: string;
  role?: string;
  fromSql?: string;
  map?: boolean;
  archive?: string;
  limit: number;
}

function limitArgument(text: string): number {
  if (!/^[1-9]\d{0,2}$/.test(text)) throw new InvalidArgumentError("Write a number from 1 to 999.");
  return Number(text);
}

function schemaArgument(text: string): string {
  if (!/^("[^"]+"|[^".\s]+)$/.test(text)) throw new InvalidArgumentError("Write a schema's name, such as archive.");
  return readingsOf(text)[0] ?? text;
}

export function addSuggest(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("suggest")))
    .description(
      "Print a dry-run policy for each large table with a plausible clock, with the grants and indexes it needs. It only reads",
    )
    .option(
      "--from-sql <sql>",
      "instead, the policy that means what a DELETE or UPDATE does: the statement, a file, or - for standard input",
    )
    .addOption(
      new Option(
        "--map",
        "instead, a DataMap of every table, from keys, names and a sample of values. It prints no value",
      ).conflicts("fromSql"),
    )
    .addOption(
      new Option("--archive <schema>", "have each policy move its rows to a table in this schema, and print its DDL")
        .argParser(schemaArgument)
        .conflicts(["fromSql", "map"]),
    )
    .addOption(namespaceOption("for the policies").default("default"))
    .option("--store <name>", "the store to look in", "default")
    .option("--role <name>", "the role that Lapse will connect as. Default: the one in the URL")
    .option("--limit <number>", "the most tables to list", limitArgument, 10)
    .action(async (options: SuggestOptions) => {
      const script = options.fromSql === undefined ? undefined : await readScript(options.fromSql);
      if (script !== undefined && !options.config && !options.databaseUrl)
        return show(options, await translateSql(script));
      return withEngine(options, async (engine) => {
        for (const { database, name } of chooseStores(engine, options.store)) {
          const role = options.role ? pg.escapeIdentifier(options.role) : await currentRole(database);
          if (options.map) {
            showMap(
              { ...options, store: name },
              await database.transaction((tx) => suggestMap(tx, role), PATIENT_LIMITS),
            );
            continue;
          }
          const found = await (script === undefined
            ? suggest(database, role, options.limit, options.archive)
            : translateSql(script, { database, role }));
          show({ ...options, store: name }, found);
          if (script !== undefined && !found.every((each) => "counts" in each && each.counts?.agree))
            process.exitCode = 1;
        }
        await warnOfHosts(engine, options.role);
      });
    });
}

async function readScript(given: string): Promise<string> {
  // A statement has spaces in it, and is seldom also the name of a file.
  if (given !== "-" && /\s/.test(given) && !existsSync(given)) return given;
  const input = given === "-" ? process.stdin : createReadStream(given);
  return new TextDecoder().decode(await readPiped(input, 4 * LONGEST_SCRIPT));
}

function show(options: SuggestOptions, results: readonly (Suggestion | Translation | Refused)[]): void {
  const refusals = results.flatMap((each) => ("refusal" in each ? `Not drafted: ${each.refusal}` : []));
  const found = results.flatMap((each) => ("refusal" in each ? [] : each));
  const names = new Set<string>();
  const all = found.map(({ spec, ...suggestion }) => ({
    ...suggestion,
    manifest: {
      apiVersion: API_VERSION,
      kind: "RetentionPolicy",
      metadata: { name: resourceName(suggestion.table, names), namespace: options.namespace },
      spec: { dryRun: true, table: { ...(options.store !== "default" && { store: options.store }), ...spec } },
    },
  }));
  const lines = all.length > 0 ? all.flatMap(asYaml) : ["# No table has a plausible clock."];
  // The refusals also go into the file, where whoever applies it will read them.
  print(options, all, () => [...refusals.map((line) => `# ${line}`), ...lines]);
  if (options.output === "json" || !process.stdout.isTTY) for (const line of refusals) console.error(printable(line));
  if (refusals.length > 0) process.exitCode = 1;
}

function resourceName(table: string, taken: Set<string>): string {
  const base =
    table
      .replace(/^public\./, "")
      .toLowerCase()
      .replace(/[^a-z0-9]+/g, "-")
      .replace(/^-|-$/g, "") || "table";
  const name = taken.has(base) ? `${base}-${taken.size + 1}` : base;
  taken.add(name);
  return name;
}

function asYaml(
  found: Omit<Suggestion & Translation, "spec" | "number" | "rows" | "bytes"> & {
    rows?: number;
    bytes?: number;
    manifest: object;
  },
): string[] {
  const { table, rows = 0, bytes, counts, notes, statements, manifest } = found;
  const comments = [
    ...(bytes === undefined ? [] : [`${table}: about ${count(rows)} rows, ${(bytes / 2 ** 20).toFixed(1)} MiB.`]),
    ...(counts ? countLines(table, counts) : []),
    ...notes,
    ...(statements.length > 0 ? ["As the table's owner, run:"] : []),
    ...statements.map((statement) => `  ${statement}`),
  ];
  return ["---", ...comments.map((line) => `# ${line}`), ...asManifestText(manifest)];
}

function countLines(table: string, counts: Counts): string[] {
  const all = [...(counts.children ?? []), { ...counts, table }];
  const differing = all.reduce((sum, each) => sum + each.differing, 0);
  const cause = differing > 0 ? `${count(differing)} rows differ` : "the job would fail";
  const verdict = counts.agree ? "They agree." : `They do NOT agree: ${cause}.`;
  const line = (each: Comparison & { table: string }): string =>
    `${each.table}: the statement would take ${count(each.statement)} rows now, and this policy ${count(each.policy)}.`;
  return all.map((each) => (each === all.at(-1) ? `${line(each)} ${verdict}` : line(each)));
}
