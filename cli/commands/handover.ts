import { type Command, Option } from "commander";
import { GOVERNORS, type Governor } from "../../engine/db/governor.sql.ts";
import { handOver } from "../../operator/folder/handover.ts";
import { actorOption } from "../actor.ts";
import { chooseStores, type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";

export function addHandover(program: Command): void {
  withInstallationOptions(program.command("handover"))
    .description("Move the stores from a folder of manifests to a cluster, or back. Rules, holds and receipts stay")
    .addOption(new Option("--to <governor>", "where the rules come from next").choices(GOVERNORS).makeOptionMandatory())
    .option("--stores <names>", "hand over these stores only, separated by commas")
    .addOption(actorOption())
    .action((options: InstallationOptions & { to: Governor; stores?: string; by: string }) =>
      withEngine(options, async (engine) => {
        const { to, by } = options;
        const successor = to === "folder" ? "`lapse run`" : "the operator";
        for (const store of chooseStores(engine, options.stores))
          console.log(
            (await handOver(store, to, by))
              ? `Store ${store.name} now belongs to a ${to}. It destroys nothing until ${successor} has confirmed its rules.`
              : `Store ${store.name} belongs to a ${to} already.`,
          );
      }),
    );
}
