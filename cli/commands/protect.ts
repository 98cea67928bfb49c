import type { Command } from "commander";
import { Refusal } from "../../engine/rules/refusal.ts";
import { protectionFor, tablesToProtect } from "../../engine/sources/table/places/held/protect.ts";
import { chooseStores, type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";

export function addProtect(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("protect")))
    .description(
      "Print the triggers that copy a held row before the application changes it, and let the table's owner install them",
    )
    .argument("[table...]", "as SQL spells them. Default: all that a policy or a DataMap names")
    .addOption(namespaceOption("with no table: only this namespace's. Default: all"))
    .option("--store <name>", "the store that has them", "default")
    .action((names: string[], options: InstallationOptions & OutputOptions & { store: string; namespace?: string }) =>
      withEngine(options, async (engine) => {
        const found = [];
        for (const store of chooseStores(engine, options.store)) {
          await store.requireSchema();
          for (const table of names.length > 0 ? names : await tablesToProtect(store, options.namespace)) {
            const protection = await protectionFor(store, table);
            if (!protection)
              throw new Refusal(
                "notFound",
                `Store ${store.name} has no table ${table}. Write it as SQL does: schema.table, with mixed case in double quotes.`,
              );
            found.push({ table, ...protection });
          }
        }
        if (found.length === 0)
          throw new Refusal("notFound", "No policy or DataMap that is in force names a table. Apply one first.");
        print(options, found, (all) => all.flatMap(({ owner, statements }) => [`-- Run as ${owner}.`, ...statements]));
      }),
    );
}
