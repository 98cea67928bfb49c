import { readFileSync } from "node:fs";
import type { Command } from "commander";
import { type Certificate, issueCertificate, verifyCertificate } from "../../engine/erasures/certificate.ts";
import { reapplyErasure } from "../../engine/erasures/reapply.ts";
import type { PolicyOutcome } from "../../engine/erasures/report.ts";
import { actorOption } from "../actor.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { count, namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";
import { addErasureCreate } from "./erasureCreate.ts";

export function addErasure(program: Command): void {
  const erasure = program
    .command("erasure")
    .description("Write an erasure request, issue or check its certificate, or carry it out again");
  addErasureCreate(erasure);
  withOutputOption(withInstallationOptions(erasure.command("reapply")))
    .description("Erase a person again, after a backup of their tables has brought their rows back")
    .argument("<name>", "the ErasureRequest's name, or the reference that `erasure create` was given")
    .addOption(namespaceOption("the request's namespace, if its name is in several"))
    .addOption(actorOption())
    .action((name: string, options: InstallationOptions & OutputOptions & { namespace?: string; by: string }) =>
      withEngine(options, async (engine) => {
        const reappeared = await reapplyErasure(engine, name, options.namespace, options.by);
        print(options, { reappeared }, () => [`The request is open again. It found: ${byTable(reappeared)}.`]);
      }),
    );
  withInstallationOptions(erasure.command("certificate"))
    .description("Print a signed statement of what went, from where and when, and what is kept")
    .argument("<name>", "the ErasureRequest's name, or the reference that `erasure create` was given")
    .addOption(namespaceOption("the request's namespace, if its name is in several"))
    .action((name: string, options: InstallationOptions & { namespace?: string }) =>
      withEngine(options, async (engine) =>
        console.log(JSON.stringify(await issueCertificate(engine, name, options.namespace), null, 2)),
      ),
    );
  withOutputOption(erasure.command("verify"))
    .description("Check a certificate's signature offline, and say in words what it states")
    .argument("<file>", "the certificate")
    .option(
      "--public-key <file>",
      "the installation's key, from `lapse keyring public-key`. Default: the one in the certificate",
    )
    .action((file: string, options: OutputOptions & { publicKey?: string }) => {
      const trusted = options.publicKey && readFileSync(options.publicKey, "utf8");
      const certificate = verifyCertificate(new TextDecoder().decode(readFileSync(file)), trusted);
      print(options, certificate, () => [
        ...inWords(certificate),
        ...(trusted
          ? []
          : ["It was checked against the key that it carries. Pass --public-key to check who signed it."]),
      ]);
    });
}

function byTable(rows: Record<string, number>): string {
  return Object.entries(rows)
    .map(([table, number]) => `${count(number)} in ${table}`)
    .join(", ");
}

function inWords({
  reference,
  namespace,
  name,
  issuedAt,
  effectiveAt,
  endedAt,
  state,
  places,
  notReached,
  unmapped = [],
  firstCompletedAt,
  reappeared = {},
}: Certificate): string[] {
  const ending = {
    open: "It was still open",
    complete: `It was complete at ${endedAt}`,
    noMatch: `It matched nothing, and ended at ${endedAt}`,
    reappeared: `It was complete at ${endedAt}, but erased rows are back: ${byTable(reappeared)}`,
    withdrawn: `It was withdrawn at ${endedAt}`,
  };
  return [
    `The certificate for ${reference} (${namespace}/${name}), issued at ${issuedAt}, is intact.`,
    `The request took effect at ${effectiveAt}. ${ending[state]}.`,
    ...(firstCompletedAt
      ? [`It was first complete at ${firstCompletedAt}, and was carried out again after a restore.`]
      : []),
    ...places.map((place) => `  ${place.table ?? `${place.source} under ${place.policy}`}: ${placeInWords(place)}.`),
    ...unmapped.map(
      ({ table, rows }) =>
        `  ${table}: nothing takes its rows, and ${rows === null ? "it was not searched" : `it has ${count(rows)} tied to the account`}.`,
    ),
    ...(notReached.length > 0
      ? [`It did not reach these policies, which had not opted in or were deleted: ${notReached.join(", ")}.`]
      : []),
  ];
}

function placeInWords(place: PolicyOutcome): string {
  const { erased, dependents, copies, columns, lastErasedAt, kept, remaining, blockedBy, awaitsPurge } = place;
  const causes = Object.entries(blockedBy).map(([cause, records]) => `${cause}: ${count(records)}`);
  const how = columns
    ? `cleared of ${columns.join(", ")}`
    : `destroyed${dependents > 0 ? `, with ${count(dependents)} dependent rows,` : ""}`;
  const minimums = (place.minimums ?? []).map(
    ({ rows, reason, until }) => `${count(rows)} of them ${until ? `until ${until}` : "with no end date"} (${reason})`,
  );
  const parts = [
    erased > 0 && `${count(erased)} ${how} by ${lastErasedAt}`,
    copies > 0 && `${count(copies)} removed from copies`,
    kept > 0 &&
      `${count(kept)} kept under a legal obligation${minimums.length > 0 ? `, ${minimums.join(" and ")}` : ""}`,
    remaining > 0 && `${count(remaining)} still to go${causes.length > 0 ? ` (${causes.join(", ")})` : ""}`,
    place.spared && `${count(place.spared)} ${place.keep ? `kept (${place.keep})` : "spared by the policy"}`,
    place.shared && `${count(place.shared)} left, as someone else has them too`,
    place.later && `${count(place.later)} left, as made, changed or restored after the request`,
    place.nearMatches && `${count(place.nearMatches)} left, as they may be someone else's`,
    awaitsPurge && "a key is not shredded yet, or a purge is not acknowledged",
  ];
  return parts.filter(Boolean).join("; ") || "nothing was found";
}
