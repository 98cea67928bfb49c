import type { Command } from "commander";
import type { Engine } from "../../engine/expiry/engine.ts";
import type { Objection, Uncovered } from "../../engine/expiry/reporting.ts";
import { storesFor, uncoveredIn } from "../../engine/expiry/sources.ts";
import { unknownPeople } from "../../engine/rules/dataMap.ts";
import type { ErasureSpec } from "../../engine/rules/erasure.ts";
import type { HoldSpec } from "../../engine/rules/hold.ts";
import { accountsOf } from "../../engine/rules/people.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { keyOf } from "../../engine/rules/resource.ts";
import { formatProblem } from "../../engine/runtime/yamlFile.ts";
import { mapApi } from "../../operator/kinds/map/api.ts";
import type { Manifest } from "../../operator/runtime/api.ts";
import { kindNamed, kindsInWords } from "../../operator/runtime/kinds.ts";
import { plan, plannedRules } from "../../operator/runtime/planner.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { readManifests } from "../manifests.ts";
import { namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";

export function addCheck(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("check")))
    .description(
      "For CI: fail if a rule does not fit a migrated database, or a table that looks personal is unmapped. It only reads",
    )
    .requiredOption("-f, --filename <file...>", "manifest files, folders of them, or - for standard input")
    .addOption(namespaceOption("for resources that name none").default("default"))
    .action(async (options: InstallationOptions & OutputOptions & { filename: string[]; namespace: string }) => {
      const { manifests, problems: unreadable } = await readManifests(options.filename, options.namespace);
      if (unreadable.length > 0) throw new Refusal("invalid", unreadable.map(formatProblem).join("\n"));
      if (manifests.length === 0) throw new Refusal("invalid", `There is no ${kindsInWords()} in that.`);
      const problems = await withEngine(options, (engine) => problemsOf(engine, manifests));
      print(options, { ok: problems.length === 0, problems }, () => [
        ...problems.map(({ subject, reason, message }) => `${subject}: ${reason}. ${message}`),
        problems.length > 0
          ? `${problems.length} problem${problems.length === 1 ? "" : "s"}.`
          : "Every rule fits, and no table that looks personal is unmapped.",
      ]);
      if (problems.length > 0) process.exitCode = 1;
    });
}

async function problemsOf(engine: Engine, all: readonly Manifest[]): Promise<(Objection & { subject: string })[]> {
  // Holds and erasures are about records, which a database in CI does not have. So only their kinds of person are checked.
  const manifests = all.filter(({ kind }) => !kindNamed(kind).secretAs);
  const read = plannedRules(engine, manifests);
  const refusals = (await plan(engine, manifests, read)).flatMap(({ manifest, result }) =>
    result.outcome === "refused"
      ? { subject: `${manifest.kind} ${keyOf(manifest)}`, ...(result.objection as Objection) }
      : [],
  );
  // A map that is refused covers nothing, and every one of its tables would be listed.
  if (refusals.some(({ subject }) => subject.startsWith(mapApi.name))) return refusals;
  const uncovered: Uncovered[] = [];
  for (const [namespace, own] of Map.groupBy(all, (each) => each.namespace)) {
    if (!manifests.some((each) => each.namespace === namespace)) continue;
    const snapshots = await read(namespace, storesFor(engine, namespace, "table"));
    uncovered.push(...(await uncoveredIn(engine, snapshots)));
    const maps = snapshots.flatMap(({ rules }) => rules.map ?? []);
    for (const { kind, spec } of own as Manifest<Partial<HoldSpec & ErasureSpec>>[]) {
      const message =
        spec.subjects && !spec.release && !spec.withdraw && unknownPeople(maps, accountsOf(spec.subjects));
      if (message) refusals.push({ subject: `${kind} in ${namespace}`, reason: "UnknownPeople", message });
    }
  }
  const advice = "Add it to the DataMap, if only with personal: false.";
  return [
    ...refusals,
    ...uncovered.map(({ table, why }) => ({ subject: table, reason: "Unmapped", message: `It ${why}. ${advice}` })),
  ];
}
