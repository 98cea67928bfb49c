import { readFileSync, writeFileSync } from "node:fs";
import type { Command } from "commander";
import { z } from "zod";
import { publicKeyOf, signStatement, statementIsSigned } from "../../engine/crypto/signatures.ts";
import { keyringFor } from "../../engine/db/installation.ts";
import { storeState } from "../../engine/db/state.sql.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { scheduleCsv } from "../../engine/reports/views/schedule.ts";
import type { Views } from "../../engine/reports/views/shape.ts";
import { surveyInstallation } from "../../engine/reports/views/survey.ts";
import { readViews } from "../../engine/reports/views/views.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { checkpointsIn } from "../checkpoints.ts";
import { withEngine } from "../installation.ts";
import { count, type OutputOptions, printable, withOutputOption } from "../output.ts";
import { type ViewCommandOptions, withViewOptions } from "../viewOptions.ts";

type ReportOptions = ViewCommandOptions & OutputOptions & { out?: string; csv?: boolean };

/** Named, so that nothing else that the keyring signs can pass for a report. */
const FORMAT = "lapse.dev/report/v1";
const signedReport = z.looseObject({
  format: z.literal(FORMAT),
  generatedAt: z.string(),
  publicKey: z.string(),
  signature: z.string(),
});

export function addReport(program: Command): void {
  const report = withOutputOption(withViewOptions(program.command("report")))
    .description("Write the console's views as one HTML file, or with -o json their data, signed")
    .option("--out <file>", "the file to write, or - for standard output, which is the default for JSON and CSV")
    .option("--csv", "instead, the retention schedule alone, for a spreadsheet")
    .allowExcessArguments(false)
    .action((options: ReportOptions) => {
      if (options.out === undefined && options.output !== "json" && !options.csv)
        throw new Refusal("invalid", "Say where the report goes: --out report.html, or -o json for its data.");
      return withEngine(options, (engine) => writeReport(engine, options));
    });

  report
    .command("verify")
    .description("Check the signature of a JSON report, offline")
    .argument("<file>", "the report")
    .option(
      "--public-key <file>",
      "the installation's key, from `lapse keyring public-key`. Default: the one in the report",
    )
    .action((file: string, options: { publicKey?: string }) => verifyReport(file, options.publicKey));
}

async function writeReport(engine: Engine, options: ReportOptions): Promise<void> {
  const { out = "-", output, csv } = options;
  const views = await readViews(
    engine,
    options,
    csv ? undefined : await surveyInstallation(engine, checkpointsIn(engine, options.checkpoints)),
  );
  const failures = views.stores.flatMap(({ name, error }) =>
    error ? `Store ${name} could not be read: ${error}` : [],
  );
  if (failures.length === views.stores.length) throw new Refusal("unavailable", failures.join("\n"));
  const { reportHtml } = await import("../../console/report.ts");
  const text = csv
    ? scheduleCsv(views.schedule)
    : output === "json"
      ? await signedJson(engine, views)
      : reportHtml(views);
  if (out === "-") process.stdout.write(text);
  else {
    writeFileSync(out, text, { mode: views.showsHolds ? 0o600 : 0o666 });
    console.log(
      `Wrote ${out}. Policies: ${count(views.policies.length)}. Things that need a person: ${count(views.attention.filter(({ severity }) => severity !== "notice").length)}.`,
    );
  }
  for (const failure of failures) console.error(printable(failure));
  if (failures.length > 0) process.exitCode = 1;
}

async function signedJson(engine: Engine, views: Views): Promise<string> {
  const readable = [...engine.stores.values()].filter((_, index) => !views.stores[index]?.error);
  // Each store must own the keyring, or the signature would vouch for another installation.
  for (const store of readable) keyringFor(engine, { store, keyringId: (await storeState(store.database)).keyringId });
  const keyring = engine.keyring();
  const statement = JSON.parse(JSON.stringify({ format: FORMAT, ...views, publicKey: publicKeyOf(keyring) }));
  return `${JSON.stringify(signStatement(keyring, statement), null, 2)}\n`;
}

function verifyReport(file: string, keyFile: string | undefined): void {
  const [text, key] = [readFileSync(file, "utf8"), keyFile && readFileSync(keyFile, "utf8")];
  let report: z.output<typeof signedReport>;
  let isSigned: boolean;
  try {
    // The decoder drops a byte order mark, which an editor may have added.
    report = signedReport.parse(JSON.parse(new TextDecoder().decode(Buffer.from(text))));
  } catch {
    throw new Refusal("invalid", `${file} is not a signed report. \`lapse report -o json\` writes one.`);
  }
  try {
    isSigned = statementIsSigned(key ?? report.publicKey, report);
  } catch {
    throw new Refusal("invalid", `${keyFile ?? file} has no public key. \`lapse keyring public-key\` prints it.`);
  }
  if (!isSigned) throw new Refusal("invalid", `${file} has been changed, or was signed with another key.`);
  console.log(printable(`The report of ${report.generatedAt} is intact.`));
  if (!keyFile)
    console.log("It was checked against the key that it carries. Pass --public-key to check who signed it.");
}
