import type { ReceiptEntry } from "../audit/entries.sql.ts";
import { findReceipts } from "../audit/receiptIndex.ts";
import { parseMessageId } from "../crypto/messageId.ts";
import { lagOnReceipt, receiptHash } from "../crypto/receipts.ts";
import { PATIENT_LIMITS, type Sql } from "../db/database.ts";
import { keyringFor } from "../db/installation.ts";
import type { Snapshot } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { storedSpecOf } from "../rules/derivedPolicies.ts";
import { formatInstant, formatInstantOrNull } from "../rules/instant.ts";
import type { SourceName } from "../rules/policy.ts";
import { currentVersion } from "../rules/rules.ts";
import { inSchema, isSameTable } from "../rules/sqlName.ts";
import { dependentTables, type TableSpec } from "../rules/tablePolicy.ts";
import { type Keeper, type Reason, verdict } from "../rules/verdict.ts";

const RECEIPT_LIMITS = { ...PATIENT_LIMITS, byIndex: true };

interface Whereabouts {
  store: string;
  namespace: string;
  policy: string;
  source: SourceName;
  table?: string | undefined;
  version: number;
  reason: Reason;
}

export interface Present extends Whereabouts {
  state: "live" | "archived" | "kept" | "due";
  hideAt: string | null;
  destroyAt: string | null;
  keptBy: Keeper | null;
  holds: string[];
  minimum?: string | undefined;
  /** The record was older than the version allows when that came into force, which is then its deadline. */
  reachedBack: boolean;
  /** What the source adds, such as the constraint that blocks a row. */
  note?: string;
}

export interface Destroyed extends Whereabouts {
  state: "destroyed" | "moved" | "partlyPurged";
  /** Set where the row stays, and these columns were cleared or stamped. */
  columns?: string[] | undefined;
  at: string;
  lagSeconds: number;
  /** The archive that it was moved to, or the place that it was purged from. */
  target?: string;
}

/** Why a record is still here, and any receipts for it: under one policy, or under any. */
export async function explain(
  engine: Engine,
  snapshot: Snapshot,
  id: string,
  only?: string,
): Promise<(Present | Destroyed)[]> {
  const { store, rules, now } = snapshot;
  const where = { store: store.name, namespace: rules.namespace };
  const found: (Present | Destroyed)[] = [];
  for (const policy of rules.policies.values().filter(({ name }) => name === (only ?? name))) {
    const source = engine.sources[policy.source];
    const records = await Array.fromAsync(
      [source, ...source.places],
      (each) => each.find?.(engine, snapshot, policy, id) ?? [],
    );
    for (const record of records.flat()) {
      const { hideAt, dueAt, destroyAt, keptBy, minimum, reason, version } = verdict(record, policy, rules, now);
      found.push({
        ...where,
        policy: policy.name,
        source: policy.source,
        table: currentVersion(policy)?.spec.table?.name,
        version,
        reason,
        keptBy,
        minimum,
        state: dueAt > now ? (record.source === "copy" ? "archived" : "live") : keptBy ? "kept" : "due",
        hideAt: formatInstantOrNull(hideAt),
        destroyAt: formatInstantOrNull(destroyAt),
        holds: rules.holds.covering(record).map(({ name }) => name),
        reachedBack: policy.versions.some((each) => each.version === version && each.inForceAt === hideAt),
        note: record.note,
      });
    }
  }
  if (snapshot.keyringId === null) return found;
  // A uuid may be typed in either case, and Postgres prints it in lower.
  for (const spelling of new Set([id, parseMessageId(id)?.id ?? id])) {
    const idHash = receiptHash(keyringFor(engine, snapshot), rules.namespace, spelling);
    const read = (tx: Sql): Promise<ReceiptEntry[]> => findReceipts(tx, rules.namespace, idHash, only);
    for (const { at, kind, detail, receipts } of await store.database.transaction(read, RECEIPT_LIMITS)) {
      const lag = lagOnReceipt(receipts, idHash);
      const { policy, schema, source, version, reason, target } = detail as unknown as Destroyed & { schema?: string };
      if (lag === undefined) continue;
      const table = await tableUnder(snapshot, policy, version);
      found.push({
        ...where,
        policy,
        source,
        version,
        reason,
        table: table && schema !== undefined ? inSchema(table.name, schema) : table?.name,
        columns: kind === "receipt" && table?.clear ? [...Object.keys(table.clear), ...table.stamp] : undefined,
        state: kind === "receipt" ? "destroyed" : kind === "move" ? "moved" : "partlyPurged",
        at: formatInstant(at),
        lagSeconds: Math.round(lag) / 1000,
        target,
      });
    }
  }
  // A cleared row is still there, and has nothing left for that policy to do.
  const isCleared = ({ policy, table }: Whereabouts): boolean =>
    found.some((each) => "columns" in each && each.columns && each.policy === policy && each.table === table);
  return found.filter((each) => !("hideAt" in each && each.hideAt === null && isCleared(each)));
}

/** A snapshot has only the versions that still govern, and a receipt's may be older. */
async function tableUnder({ store, rules }: Snapshot, policy: string, version: number): Promise<TableSpec | undefined> {
  const [row] = await store.database.query<{ spec: unknown }>(
    "SELECT spec FROM lapse.policy_versions JOIN lapse.policies p ON p.id = policy_id WHERE namespace = $1 AND name = $2 AND version = $3",
    [rules.namespace, policy, version],
  );
  return storedSpecOf({ name: policy }).safeParse(row?.spec).data?.table;
}

/** What to say when nothing has the id. A row that goes with another has no receipt of its own. */
export function notFoundInWords(snapshots: readonly Snapshot[], only?: string): string[] {
  const specs = snapshots
    .flatMap(({ rules }) => [...rules.policies.values()])
    .flatMap((policy) => currentVersion(policy)?.spec.table ?? []);
  const hints = specs.flatMap((spec) => {
    const dependents = dependentTables(spec).filter((name) => only === undefined || isSameTable(name, only));
    return dependents.length > 0
      ? `Rows of ${dependents.join(", ")} go with a row of ${spec.name}, and have no receipt of their own. Look that row up.`
      : [];
  });
  const dropping = specs.filter((spec) => spec.dropPartitions && (only === undefined || isSameTable(spec.name, only)));
  for (const { name } of dropping)
    hints.push(
      `A row of ${name} may have gone with its partition, which has one receipt. Look that up by its name, with the schema.`,
    );
  return ["No record has this id, and no receipt within the audit log's retention.", ...new Set(hints)];
}
