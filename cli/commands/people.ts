import type { Command } from "commander";
import { countRecords, exportPeople, findPeople } from "../../engine/erasures/access.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { uncoveredIn } from "../../engine/expiry/sources.ts";
import { count, sumOf } from "../../engine/rules/count.ts";
import { accountsOf } from "../../engine/rules/people.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { findEverywhere, type Mentions } from "../../engine/sources/table/people/everywhere.ts";
import { actorOption } from "../actor.ts";
import { type ExportOptions, notCoveredInWords, outOption, runExport } from "../exporting.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { namespaceOption, type OutputOptions, print, table, withOutputOption } from "../output.ts";
import { SUBJECT_HELP, subjectsFrom } from "../subjects.ts";

interface PeopleOptions extends InstallationOptions, OutputOptions {
  namespace?: string;
}

export function addPeople(program: Command): void {
  const about = (name: string): Command =>
    withOutputOption(withInstallationOptions(program.command(name)))
      .argument("<subject...>", SUBJECT_HELP)
      .addOption(namespaceOption("the namespace, if several have rules"));
  about("find")
    .description("Count a person's records, by table. It only reads")
    .option("--everywhere", "also look for their identifiers inside every text and JSON column, at a gentle pace")
    .action((subjects: string[], options: PeopleOptions & { everywhere?: boolean }) =>
      withEngine(options, (engine) => find(engine, subjects, options)),
    );
  about("export")
    .description("Answer an access request: write a person's records as JSON and CSV, with a signed manifest")
    .addOption(outOption())
    .option(
      "--allow-shared",
      "go on although a subject stands for several people, or they share an identifier with someone else",
    )
    .addOption(actorOption())
    .action((subjects: string[], options: PeopleOptions & ExportOptions & { allowShared?: boolean }) =>
      withEngine(options, async (engine) => {
        const namespace = options.namespace ?? (await onlyNamespace(engine));
        const people = await findPeople(engine, namespace, accountsOf(subjectsFrom(subjects)));
        if (people.doubt && !options.allowShared)
          throw new Refusal(
            "invalid",
            `The export could have someone else's records: ${people.doubt}. Name the person by their key, or pass --allow-shared.`,
          );
        return runExport("export", options, (request) =>
          exportPeople(engine, people, { ...request, namespace, csv: true }),
        );
      }),
    );
}

async function onlyNamespace({ stores }: Engine): Promise<string> {
  const snapshots = (await Promise.all(stores.values().map((store) => store.snapshots()))).flat();
  const [namespace = "default", ...others] = new Set(
    snapshots.flatMap(({ rules }) => (rules.policies.size > 0 ? rules.namespace : [])),
  );
  if (others.length > 0)
    throw new Refusal("invalid", `These namespaces have rules: ${[namespace, ...others].join(", ")}. Choose with -n.`);
  return namespace;
}

async function find(
  engine: Engine,
  subjects: readonly string[],
  options: PeopleOptions & { everywhere?: boolean },
): Promise<void> {
  const people = await findPeople(
    engine,
    options.namespace ?? (await onlyNamespace(engine)),
    accountsOf(subjectsFrom(subjects)),
  );
  const { snapshots, accounts, doubt } = people;
  const [found, notCovered] = [await countRecords(engine, people), await uncoveredIn(engine, snapshots)];
  const mentions = options.everywhere
    ? await Array.fromAsync(snapshots, async (each) => ({
        store: each.store.name,
        ...(await findEverywhere(each, accounts)),
      }))
    : undefined;
  const total = sumOf(found, ({ records }) => records);
  const having = found.filter(({ records }) => records > 0);
  print(options, { records: total, found, doubt, notCovered, mentions }, () => [
    ...(total > 0
      ? table([["STORE", "TABLE", "RECORDS"], ...having.map(({ store, name, records }) => [store, name, records])])
      : []),
    `${count(total)} records, in ${having.length} of the ${found.length} places that were searched.`,
    ...(doubt ? [`Note that ${doubt}.`] : []),
    ...notCoveredInWords(notCovered),
    ...(mentions ?? []).flatMap(mentionsInWords),
  ]);
}

function mentionsInWords({ store, values, found, unreadable }: Mentions & { store: string }): string[] {
  if (values === 0)
    return [`Store ${store} was not searched further: no identifier is long enough to look for inside text.`];
  return [
    `Inside the text of store ${store}${found.length > 0 ? ":" : ", nothing was found."}`,
    ...found.map(({ table, column, rows }) => `  ${table}.${column}: ${count(rows)} rows`),
    ...(unreadable.length > 0 ? [`  Lapse's role may not read: ${unreadable.join(", ")}.`] : []),
  ];
}
