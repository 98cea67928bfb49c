// An access request: what there is of a person now. It reads archives, but no other copy and no hidden message.

import type { Snapshot } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import type { ExportedRecord, PersonRows } from "../expiry/reporting.ts";
import { snapshotsOf } from "../expiry/sources.ts";
import { type ExportRequest, type ExportResult, ExportWriter } from "../holds/exportWriter.ts";
import { unknownPeople } from "../rules/dataMap.ts";
import { liveMap } from "../rules/mapPolicies.ts";
import { accountInWords } from "../rules/people.ts";
import { SOURCES, type SourceName } from "../rules/policy.ts";
import { Refusal } from "../rules/refusal.ts";
import { ownersOf, verdict } from "../rules/verdict.ts";
import { resolveErasure } from "./write.ts";

/** The people whom some subjects name, in every store. */
export interface People {
  subjects: readonly string[];
  snapshots: Snapshot[];
  /** With their pins. */
  accounts: string[];
  doubt: string | undefined;
}

/** Some of their records in one table, or under one policy. */
interface Page {
  store: string;
  source: SourceName;
  name: string;
  records: number;
  read(): Promise<ExportedRecord[]>;
}

export async function findPeople(engine: Engine, namespace: string, subjects: readonly string[]): Promise<People> {
  const snapshots = await snapshotsOf(engine, namespace);
  if (snapshots.every(({ rules }) => rules.policies.size === 0))
    throw new Refusal(
      "notFound",
      `Namespace ${namespace} has no DataMap or policy in force, so Lapse knows nobody there.`,
    );
  const unknown = unknownPeople(
    snapshots.flatMap(({ rules }) => liveMap(rules) ?? []),
    subjects,
  );
  if (unknown) throw new Refusal("invalid", unknown);
  const { pins = [], doubt } = await resolveErasure(engine, snapshots, subjects);
  return { subjects, snapshots, accounts: [...subjects, ...pins], doubt };
}

async function* pagesOfRecords(engine: Engine, { snapshots, accounts }: People): AsyncIterable<Page> {
  const scope = { all: false, accounts, conversations: [], records: [], from: null, until: null };
  for (const snapshot of snapshots) {
    const { store, rules, now } = snapshot;
    for (const source of SOURCES) {
      const { guest, places } = engine.sources[source];
      const [place] = places;
      const pageOf = ({ table, rows }: PersonRows, archive?: string): Page => ({
        store: store.name,
        source,
        name: archive ? `${table} (archived)` : table,
        records: rows.length,
        read: async () => rows.map((row) => ({ fields: { table, row, copy: archive } })),
      });
      for await (const rows of guest?.rowsOf(snapshot, accounts) ?? []) yield pageOf(rows);
      for (const each of places)
        for await (const rows of each.rowsOf?.(engine, snapshot, accounts) ?? []) yield pageOf(rows, each.name);
      for await (const { policy, records } of guest ? [] : place.list(engine, snapshot, scope, true)) {
        const own = records.filter(
          (record) =>
            ownersOf(record).some((owner) => accounts.includes(owner)) && verdict(record, policy, rules).hideAt > now,
        );
        if (own.length > 0)
          yield {
            store: store.name,
            source,
            name: `${source} under ${policy.name}`,
            records: own.length,
            read: () => place.exportRecords(engine, snapshot, own),
          };
      }
    }
  }
}

export async function countRecords(
  engine: Engine,
  people: People,
): Promise<{ store: string; name: string; records: number }[]> {
  const counts = new Map<string, { store: string; name: string; records: number }>();
  for await (const { store, name, records } of pagesOfRecords(engine, people))
    counts.set(`${store} ${name}`, { store, name, records: records + (counts.get(`${store} ${name}`)?.records ?? 0) });
  return [...counts.values()];
}

export function exportPeople(engine: Engine, people: People, request: ExportRequest): Promise<ExportResult> {
  const writer = new ExportWriter(engine, people.snapshots, request, { subjects: people.subjects.map(accountInWords) });
  return writer.run(async () => {
    for await (const { store, source, read } of pagesOfRecords(engine, people))
      for (const record of await read()) await writer.addRecord({ source, store }, record);
    return [];
  });
}
