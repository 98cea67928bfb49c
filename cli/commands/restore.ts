import { type Command, InvalidArgumentError } from "commander";
import { DURATION_SPELLING, parseDuration } from "../../engine/rules/duration.ts";
import { instant } from "../../engine/rules/instant.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { inArchive } from "../../engine/sources/table/places/archive/restore.ts";
import { inUndoCopies, type Restored, restore } from "../../engine/sources/table/places/undo/restore.ts";
import { actorOption } from "../actor.ts";
import { findPolicy } from "../findPolicy.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { count, namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";

const IDS_SHOWN = 20;

interface RestoreOptions extends InstallationOptions, OutputOptions {
  namespace?: string;
  since?: number;
  record?: string;
  schema?: string;
  dryRun?: boolean;
  fromArchive?: boolean;
  allowWritesTo?: string[];
  by: string;
}

function sinceArgument(text: string): number {
  if (new RegExp(DURATION_SPELLING).test(text.trim())) return Date.now() - parseDuration(text.trim());
  const since = instant("").safeParse(text).data;
  if (since === undefined)
    throw new InvalidArgumentError(
      "Write how long ago, such as 2h, or a time with its offset, such as 2026-01-31T09:00:00Z.",
    );
  return since;
}

export function addRestore(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("restore")))
    .description("Put back rows from undo copies, or from an archive target. It overwrites nothing")
    .argument("<policy>", "the RetentionPolicy's name")
    .addOption(namespaceOption("the policy's namespace, if its name is in several"))
    .option("--since <time>", "only rows destroyed since then: 2h, or 2026-01-31T09:00:00Z", sinceArgument)
    .option("--record <id>", "only this row, with its dependents")
    .option("--from-archive", "take them from the policy's archive target, which then no longer has them")
    .option("--schema <name>", "for a policy with schemas: only this one, into the tables that now have its names")
    .option("--dry-run", "try it, say what would happen, and roll it back")
    .option("--allow-writes-to <table...>", "tables that triggers may change meanwhile, such as an audit log")
    .addOption(actorOption())
    .action((name: string, options: RestoreOptions) =>
      withEngine(options, async (engine) => {
        const { since = 0, record, schema, dryRun = false, allowWritesTo = [], by } = options;
        const total: Restored = { records: 0, rowsByTable: {}, notRestored: [], referencesLeft: 0 };
        const request = { since, record: record?.trim(), schema, dryRun, allowWritesTo, by };
        const parts = (await findPolicy(engine, name, options.namespace)).filter(
          ({ policy }) => policy.schema === (schema ?? policy.schema),
        );
        if (parts.length === 0)
          throw new Refusal("notFound", `Policy ${name} has never covered a schema named ${schema}.`);
        const kept = options.fromArchive ? inArchive : inUndoCopies;
        for (const { snapshot, policy } of parts)
          await restore(engine, snapshot, policy, request, total, kept(policy, request));
        print(options, { dryRun, ...total }, () => asText(total, options));
        if (total.notRestored.length > 0 || total.records === 0) process.exitCode = 1;
      }),
    );
}

function asText(
  { records, rowsByTable, notRestored, referencesLeft }: Restored,
  { dryRun, fromArchive }: RestoreOptions,
): string[] {
  if (records === 0 && notRestored.length === 0 && fromArchive)
    return ["The policy has no such row in an archive target."];
  if (records === 0 && notRestored.length === 0)
    return [
      "There is no such undo copy. A policy keeps them only with undoFor, and only for that long. For an archive target, add --from-archive.",
    ];
  const tables = Object.entries(rowsByTable).map(([table, rows]) => `${count(rows)} in ${table}`);
  return [
    `${dryRun ? "Would restore" : "Restored"} ${count(records)} records${tables.length > 0 ? `, with these rows: ${tables.join(", ")}` : ""}.`,
    ...(referencesLeft > 0
      ? [
          `${count(referencesLeft)} rows that lost their reference to one of them keep the value that they now have: they were written since, or a trigger or a constraint is in the way.`,
        ]
      : []),
    ...notRestored.flatMap(({ cause, records: left, ids }) => [
      `${dryRun ? "Would not restore" : "Did not restore"} ${count(left)}: ${cause}`,
      `  ${ids.slice(0, IDS_SHOWN).join(", ")}${left > IDS_SHOWN ? ", and more" : ""}`,
    ]),
  ];
}
