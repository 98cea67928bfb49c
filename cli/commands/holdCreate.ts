import { createReadStream } from "node:fs";
import type { Command } from "commander";
import { inOneLine } from "../../engine/rules/problems.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { API_VERSION } from "../../engine/rules/resource.ts";
import { readPiped } from "../../engine/runtime/yamlFile.ts";
import { checkManifest } from "../../operator/runtime/manifest.ts";
import { LARGEST_LIST, readAccountList } from "../accountList.ts";
import { holdParts } from "../holdParts.ts";
import { asManifestText } from "../manifests.ts";
import { count, namespaceOption, type OutputOptions, print, printable, withOutputOption } from "../output.ts";

interface CreateOptions extends OutputOptions {
  namespace?: string;
  reason: string;
  accountsFrom: string;
  column?: string;
  requestedBy?: string;
  from?: string;
  until?: string;
}

export function addHoldCreate(hold: Command): void {
  withOutputOption(hold.command("create"))
    .description(
      "Print a LegalHold for the accounts in a list or a CSV file, or several for a long list. It applies nothing",
    )
    .argument("<name>", "the LegalHold's name")
    .requiredOption("--reason <text>", "why the records are held, such as the order's number")
    .requiredOption("--accounts-from <file>", "one account on each line, a spreadsheet's CSV, or - for standard input")
    .option("--column <name>", "the heading of the column that has the accounts")
    .option("--from <date>", "hold only messages and external ids from this day on, such as 2026-01-31")
    .option("--until <date>", "and only up to the end of this day")
    .option("--requested-by <name>", "who asked for the hold")
    .addOption(namespaceOption("the namespace whose records are held"))
    .action(async (name: string, options: CreateOptions) => {
      const { accountsFrom, namespace, reason, requestedBy } = options;
      const input = accountsFrom === "-" ? process.stdin : createReadStream(accountsFrom);
      const { accounts, skipped } = readAccountList(Buffer.from(await readPiped(input, LARGEST_LIST)), options.column);
      const [from, until] = [options.from, options.until].map((bound) => bound?.trim().toUpperCase().replace(" ", "T"));
      const window = (from ?? until) ? { from, until } : undefined;
      const items = holdParts(accounts).map((part, index) => ({
        apiVersion: API_VERSION,
        kind: "LegalHold",
        metadata: { name: index === 0 ? name : `${name}-part-${index + 1}`, namespace },
        spec: { reason, requestedBy, subjects: { accounts: part }, window },
      }));
      const problems = items.map((item) => checkManifest(item, "default")?.problems).find(Boolean);
      if (problems) throw new Refusal("invalid", inOneLine(problems));
      print(options, items.length === 1 ? items[0] : { apiVersion: "v1", kind: "List", items }, () =>
        items.flatMap((item) => ["---", ...asManifestText(item)]).slice(1),
      );
      const parts =
        items.length > 1 ? `, in ${items.length} holds. Apply them all, and in the end release them all` : "";
      const title = skipped.length > 0 ? ` These lines were taken for a title or header: ${skipped.join(" / ")}` : "";
      console.error(
        printable(`${count(accounts.length)} ${accounts.length === 1 ? "account" : "accounts"}${parts}.${title}`),
      );
    });
}
