import type { Snapshot } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import type { Uncovered } from "../expiry/reporting.ts";
import { snapshotsOf } from "../expiry/sources.ts";
import { chunks } from "../rules/chunks.ts";
import type { Hold } from "../rules/coverage.ts";
import type { Facts } from "../rules/facts.ts";
import { storedScope } from "../rules/hold.ts";
import { formatInstant, formatInstantOrNull } from "../rules/instant.ts";
import { accountInWords } from "../rules/people.ts";
import { tableReach } from "../rules/reach.ts";
import { Refusal } from "../rules/refusal.ts";
import { currentVersion } from "../rules/rules.ts";
import { verdict } from "../rules/verdict.ts";
import { type ExportRequest, type ExportResult, ExportWriter } from "./exportWriter.ts";
import { holdHistory, holdTable } from "./holds.sql.ts";
import { coveredBy } from "./survey.ts";

const EXPORTED_AT_ONCE = 100;

/** Writes out everything that a hold preserves, with its history, signed. */
export async function exportHold(engine: Engine, request: ExportRequest & { name: string }): Promise<ExportResult> {
  const { namespace, name } = request;
  const snapshots = await snapshotsOf(engine, namespace);
  const holdsIn = ({ rules }: Snapshot): Hold[] => rules.holds.holds.filter((hold) => hold.name === name);
  const lacking = snapshots.filter((snapshot) => holdsIn(snapshot).length === 0);
  if (lacking.length === snapshots.length)
    throw new Refusal(
      "notFound",
      `No hold named ${name} is in force in namespace ${namespace}. Check the name, and that it has not been released.`,
    );
  if (lacking[0])
    throw new Refusal(
      "unavailable",
      `Store ${lacking[0].store.name} does not have the hold yet. Wait until it is Active.`,
    );

  const writer = new ExportWriter(engine, snapshots, request, { hold: name });
  return writer.run(async () => {
    for (const snapshot of snapshots) await addRecords(engine, writer, snapshot, holdsIn(snapshot));
    const histories = await Promise.all(snapshots.map((snapshot) => historyOf(snapshot, name)));
    await writer.addFile("history.jsonl", histories.join(""));
    return snapshots.flatMap((snapshot) => holdsIn(snapshot).flatMap((hold) => outOfReach(snapshot, hold)));
  });
}

async function addRecords(
  engine: Engine,
  writer: ExportWriter,
  snapshot: Snapshot,
  holds: readonly Hold[],
): Promise<void> {
  for await (const { policy, place, hasCopies, records } of coveredBy(engine, snapshot, holds, true)) {
    for (const covered of chunks(records, EXPORTED_AT_ONCE)) {
      const page = covered.map(({ record }) => record);
      for (const [index, exported] of (await place.exportRecords(engine, snapshot, page)).entries()) {
        const deadline = hasCopies
          ? null
          : formatInstantOrNull(verdict(page[index] as Facts, policy, snapshot.rules).hideAt);
        await writer.addRecord(
          { source: policy.source, store: snapshot.store.name, policy: policy.name || null, deadline },
          exported,
        );
      }
    }
  }
}

function outOfReach(snapshot: Snapshot, { scope }: Hold): Uncovered[] {
  const names = tableReach([snapshot], scope).tablesOutOfReach;
  return [...snapshot.rules.policies.values()].flatMap((policy) => {
    const table = names.includes(policy.name) && currentVersion(policy)?.spec.table?.name;
    return table
      ? { table, why: "has no column for the hold's subjects, so only its rows that refer to held ones are here" }
      : [];
  });
}

async function historyOf({ store, rules }: Snapshot, name: string): Promise<string> {
  const hold = (await holdTable.named(store.database, rules.namespace, name)).at(-1);
  const steps = hold ? await holdHistory(store.database, hold.id) : [];
  const lines = steps.map(({ at, detail, ...step }) => ({
    store: store.name,
    at: formatInstant(at),
    ...detail,
    ...step,
    scope: inWords(step.scope),
  }));
  return lines.map((line) => `${JSON.stringify(line)}\n`).join("");
}

function inWords(stored: unknown): unknown {
  const scope = storedScope.safeParse(stored).data;
  return scope
    ? { ...scope, accounts: scope.accounts.map(accountInWords), pins: scope.pins?.map(accountInWords) }
    : stored;
}
