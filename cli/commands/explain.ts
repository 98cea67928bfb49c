import type { Command } from "commander";
import type { Snapshot, Store } from "../../engine/db/store.ts";
import { type Destroyed, explain, notFoundInWords, type Present } from "../../engine/reports/explain.ts";
import { isSameTable } from "../../engine/rules/sqlName.ts";
import type { Keeper, Reason } from "../../engine/rules/verdict.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { namespaceOption, type OutputOptions, print, withOutputOption } from "../output.ts";

const REASONS: Record<Reason, string> = {
  age: "the policy's age",
  timer: "the sender's timer",
  readTimer: "the read timer",
  allViewed: "every recipient having opened it",
  requested: "the deadline that was registered",
  deleted: "the sender's delete",
  saved: "a participant has saved it",
  noDeadline: "its clock is unset, or the policy does not cover it",
  orphaned: "the loss of its message",
  erased: "an erasure request",
  copyEnded: "the end of the time for which a copy or an archive keeps it",
};

const KEEPERS: Record<Exclude<Keeper, "hold" | "minimum">, string> = {
  breaker: "its policy's breaker has tripped",
  suspended: "its policy is suspended",
  unreadablePolicy: "its policy cannot be read",
  unconfirmed: "the store's rules are not confirmed",
  paused: "a pause is on",
  unreadableHold: "a hold or minimum in its namespace cannot be read or placed",
};

export function addExplain(program: Command): void {
  withOutputOption(withInstallationOptions(program.command("explain")))
    .description("Say why a record is still here, or when it went, under which version and how late")
    .argument("<id>", "a message id, an external id, or a table row's record id")
    .addOption(namespaceOption("where to look. Default: everywhere"))
    .option("--table <name>", "only this table's row, where several have the id")
    .action((id: string, options: InstallationOptions & OutputOptions & { namespace?: string; table?: string }) =>
      withEngine(options, async (engine) => {
        const { namespace, table: only } = options;
        const read = async (store: Store): Promise<Snapshot[]> =>
          namespace ? [await store.snapshot(namespace)] : store.snapshots();
        const snapshots = (await Array.fromAsync(engine.stores.values(), read)).flat();
        const all = (await Array.fromAsync(snapshots, (snapshot) => explain(engine, snapshot, id.trim()))).flat();
        const found = all.filter(
          ({ table }) => only === undefined || (table !== undefined && isSameTable(table, only)),
        );
        const tables = [...new Set(found.flatMap(({ table }) => table ?? []))];
        const several =
          tables.length > 1 ? [`These tables all have the id: ${tables.join(", ")}. Pass --table to pick one.`] : [];
        print(options, found, () =>
          found.length > 0
            ? [
                ...found.flatMap((each) => [...(several.length > 0 ? [`${each.table}:`] : []), ...asText(each)]),
                ...several,
              ]
            : notFoundInWords(snapshots, only),
        );
        if (found.length === 0) process.exitCode = 1;
      }),
    );
}

export function fateOf({ state, target, columns }: Destroyed): string {
  if (state === "destroyed" && target) return `Destroyed in the archive ${target}`;
  if (state === "moved") return `Moved to the archive ${target}`;
  if (target) return `Purged from ${target}`;
  return columns ? `The row stays. It was cleared of ${columns.join(", ")}` : "Destroyed";
}

export function asText(record: Present | Destroyed): string[] {
  const { namespace, policy, version, source, store, reason } = record;
  const rule = policy ? `Policy ${namespace}/${policy}, version ${version}` : `The sweep, in namespace ${namespace}`;
  const under = `  ${rule} (${source}, in store ${store}).`;
  if ("at" in record) {
    return [
      `${fateOf(record)} at ${record.at}, ${record.lagSeconds} s after it became ${record.state === "moved" ? "due" : "destroyable"}. Its deadline was set by ${REASONS[reason]}.`,
      under,
    ];
  }
  const { state, hideAt, destroyAt, keptBy, holds, reachedBack, note } = record;
  const deadline = hideAt
    ? `Its deadline ${state === "live" || state === "archived" ? "is" : "was"} ${hideAt}, set by ${REASONS[reason]}${reachedBack ? ", which it had already passed when that version came into force" : ""}.`
    : `It has no deadline: ${REASONS[reason]}.`;
  const keeper =
    keptBy === "hold"
      ? `It is preserved by the hold ${holds.join(", and by ")}.`
      : keptBy === "minimum"
        ? `The minimum ${record.minimum} keeps it ${destroyAt ? `until ${destroyAt}` : "for as long as it has no clock"}.`
        : keptBy
          ? `It is kept because ${KEEPERS[keptBy]}.`
          : undefined;
  const waiting =
    state === "due"
      ? Date.parse(destroyAt ?? "") > Date.now()
        ? `Its policy's hours next begin at ${destroyAt}.`
        : `It has been destroyable since ${destroyAt}, and waits for a worker.`
      : undefined;
  return [
    [state === "archived" ? "Archived." : "Still here.", deadline, keeper, note ?? waiting].filter(Boolean).join(" "),
    under,
  ];
}
