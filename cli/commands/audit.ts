import type { Command } from "commander";
import { acknowledgeGap } from "../../engine/audit/gaps.ts";
import { type Verification, verifyAudit } from "../../engine/audit/verify.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { actorOption } from "../actor.ts";
import { checkpointsIn, checkpointsOption } from "../checkpoints.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { count, type OutputOptions, print, withOutputOption } from "../output.ts";

export function addAudit(program: Command): void {
  const audit = program.command("audit").description("Verify the audit log, or acknowledge what a restore has cut off");
  withOutputOption(withInstallationOptions(audit.command("verify")))
    .description("Find an edited, removed or reordered entry, or a tail that was cut off")
    .addOption(checkpointsOption())
    .action((options: InstallationOptions & OutputOptions & { checkpoints?: string }) =>
      withEngine(options, async (engine) => {
        const checkpointsOf = checkpointsIn(engine, options.checkpoints);
        const results = await Promise.all(
          [...engine.stores.values()].map(async (store) => verifyAudit(engine, store, await checkpointsOf(store))),
        );
        print(options, results, (all) => all.flatMap(asText));
        if (results.some(({ problems }) => problems.length > 0)) process.exitCode = 1;
      }),
    );

  withInstallationOptions(audit.command("acknowledge"))
    .description("After a restore: sign an entry that says why the log lacks its end, so that it verifies again")
    .requiredOption("--reason <text>", "what happened, for the audit log")
    .addOption(actorOption())
    .addOption(checkpointsOption())
    .action((options: InstallationOptions & { checkpoints?: string; by: string; reason: string }) =>
      withEngine(options, async (engine) => {
        const checkpointsOf = checkpointsIn(engine, options.checkpoints);
        for (const store of engine.stores.values()) {
          const { lost, problems } = await verifyAudit(engine, store, await checkpointsOf(store));
          if (problems.length > lost.length)
            throw new Refusal(
              "invalid",
              `The log of store ${store.name} has faults that no restore explains. Run \`lapse audit verify\`.`,
            );
          if (lost.length > 0) await acknowledgeGap(engine, store, lost, options);
          console.log(
            `Store ${store.name}: ${lost.length > 0 ? "the gap is acknowledged" : "there is no gap to acknowledge"}.`,
          );
        }
      }),
    );
}

function asText({
  store,
  entries,
  receipts,
  unsealed,
  checkpoints,
  abandonedThrough,
  problems,
  gaps,
}: Verification): string[] {
  const verdict = problems.length === 0 ? "intact" : "NOT intact";
  return [
    `Store ${store}: ${verdict}. ${count(entries)} entries, with receipts for ${count(receipts)} records.`,
    ...[...problems, ...gaps].map((problem) => `  ${problem}`),
    ...(checkpoints === 0
      ? ["  No checkpoint was found, so a tail that was cut off would not show. Pass --checkpoints."]
      : []),
    ...(unsealed > 0 ? [`  ${count(unsealed)} newer entries are not chained yet, and were not checked.`] : []),
    ...(abandonedThrough > 0
      ? [`  Entries up to ${count(abandonedThrough)} are under a keyring that was abandoned, and cannot be checked.`]
      : []),
  ];
}
