import type { Command } from "commander";
import { tablesIn } from "../../engine/db/guest.sql.ts";
import { JOB_SCHEMA, SCHEMAS } from "../../engine/db/migrate.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import {
  describeRemains,
  hasOthersKeys,
  type Remains,
  STILL_KEEPS,
  uninstallStatements,
} from "../../engine/db/uninstall.sql.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { chooseStores, type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { count, type OutputOptions, print, withOutputOption } from "../output.ts";

type Removal = Pick<Remains, "owner" | "protectedTables" | "counts"> & { store: string; statements: string[] };

export function addUninstall(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("uninstall")))
    .description("Print the SQL that takes Lapse and its triggers out of a database. It changes nothing")
    .option("--store <name>", "the store to leave", "default")
    .action((options: InstallationOptions & OutputOptions & { store: string }) =>
      withEngine(options, async (engine) => {
        const [store, other] = chooseStores(engine, options.store);
        if (!store || other) throw new Refusal("invalid", "Name one store: the SQL is for one database.");
        print(options, await removalOf(engine, store), asText);
      }),
    );
}

async function removalOf(engine: Engine, store: Store): Promise<Removal> {
  const { name, database } = store;
  if ((await tablesIn(database, SCHEMAS.store)).length === 0)
    throw new Refusal("notFound", `Lapse is not installed in store ${name}.`);
  await store.requireSchema();
  const hasKeys = (await tablesIn(database, SCHEMAS.keys)).includes("keys");
  const sharesKeys =
    hasKeys && ((engine.keys === database && engine.stores.size > 1) || (await hasOthersKeys(database, name)));
  const schemas = [SCHEMAS.store, JOB_SCHEMA, ...(sharesKeys ? [] : [SCHEMAS.keys])];
  const { keepsSomething, dependents, ...remains } = await describeRemains(database, schemas);
  if (keepsSomething) throw new Refusal("invalid", STILL_KEEPS);
  if (dependents.length > 0)
    throw new Refusal(
      "invalid",
      `These depend on Lapse's schemas, and would go with them. Drop or change them first: ${dependents.join(", ")}.`,
    );
  return { store: name, ...remains, statements: uninstallStatements(schemas) };
}

function asText({ owner, protectedTables, counts, statements }: Removal): string[] {
  const lost = Object.entries(counts).flatMap(([what, records]) => (records > 0 ? `${what} (${count(records)})` : []));
  const notes = [
    `Stop Lapse first, and then run this as ${owner}. If it times out on a lock, run it again.`,
    ...(protectedTables.length > 0 ? [`It removes the triggers of: ${protectedTables.join(", ")}.`] : []),
    ...(lost.length > 0 ? [`These are lost for good: ${lost.join(", ")}.`] : []),
  ];
  // A table's name may have a line break in it, which would end the comment.
  return [...notes.map((note) => `-- ${note.replace(/[\r\n]/g, " ")}`), ...statements];
}
