import { appendEntry } from "../../../../audit/entries.sql.ts";
import type { Snapshot } from "../../../../db/store.ts";
import type { Engine } from "../../../../expiry/engine.ts";
import { formatInstant } from "../../../../rules/instant.ts";
import type { Policy } from "../../../../rules/rules.ts";
import { specOf } from "../../plan/plan.ts";
import { type Bundle, bundlesAfter, listedBundle, unlistBundle } from "./bundles.sql.ts";
import { DamagedFile, download, filesOf, folderOf, ownBundleOf } from "./files.ts";
import { lostCopies } from "./lostCopies.ts";

/** A policy in one store. One with `schemas` is there once for each schema. */
export type Archiving = { snapshot: Snapshot; policy: Policy };

export interface ListedFile {
  namespace: string;
  policy: string;
  table: string;
  file: string;
  rows: number;
  bytes: number;
  sha256: string;
  movedAt: string;
  keptUntil: string;
}

async function* bundlesOf(all: readonly Archiving[]): AsyncIterable<Archiving & { bundle: Bundle }> {
  for (const [snapshot, own] of Map.groupBy(all, (each) => each.snapshot)) {
    const policies = new Map(own.map(({ policy }) => [policy.id, policy]));
    for (let serial: number | undefined = 0; serial !== undefined; ) {
      const page: Bundle[] = await bundlesAfter(snapshot.store.database, snapshot.rules.namespace, serial);
      for (const bundle of page) {
        const policy = policies.get(bundle.policyId);
        if (policy) yield { snapshot, policy, bundle };
      }
      serial = page.at(-1)?.serial;
    }
  }
}

/** The Parquet files that have these policies' archived rows, and how many batches of rows are still in a store. */
export async function listFiles(
  engine: Engine,
  all: readonly Archiving[],
): Promise<{ files: ListedFile[]; batchesInStore: number }> {
  const files: ListedFile[] = [];
  for await (const { policy, bundle } of bundlesOf(all)) {
    for (const { key, table, rows = 0, bytes = 0, sha256 = "" } of bundle.state === "listed"
      ? bundle.files.slice(0, -2)
      : []) {
      files.push({
        namespace: policy.namespace,
        policy: policy.name,
        table: bundle.shape.tables[table ?? 0]?.name ?? "",
        file: (await filesOf(engine, bundle)).locate(key),
        rows,
        bytes,
        sha256,
        movedAt: formatInstant(bundle.destroyedAt),
        keptUntil: formatInstant(bundle.neededUntil),
      });
    }
  }
  let batchesInStore = 0;
  for (const [{ store }, own] of Map.groupBy(all, ({ snapshot }) => snapshot)) {
    const text = "SELECT FROM lapse.undo_copies WHERE archive IS NOT NULL AND policy_id = ANY($1::int[])";
    batchesInStore += (await store.database.query(text, [own.map(({ policy }) => policy.id)])).length;
  }
  return { files, batchesInStore };
}

/** Reads every listed file, and looks in the policies' folders for others, which no hold or erasure would reach. */
export async function verifyFiles(
  engine: Engine,
  all: readonly Archiving[],
): Promise<{ files: number; problems: string[] }> {
  const folders = new Map<string, { archive: string; folder: string }>();
  const noteFolder = (archive: string, policy: Policy): unknown =>
    folders.set(`${archive} ${folderOf(policy)}`, { archive, folder: folderOf(policy) });
  const [problems, known]: [string[], Set<string>] = [[], new Set()];
  let files = 0;
  for await (const { snapshot, policy, bundle } of bundlesOf(all)) {
    const store = await filesOf(engine, bundle);
    noteFolder(bundle.archive, policy);
    for (const file of bundle.state === "listed" ? bundle.files : []) {
      files++;
      await download(store, file).catch(async (error) => {
        if (!(error instanceof DamagedFile)) throw error;
        // It may have been rewritten since it was listed.
        if (await listedBundle(snapshot.store.database, bundle.id, false)) problems.push(`${error.message}.`);
      });
    }
  }
  for (const { policy } of all) {
    const { target } = specOf(policy)?.archive ?? {};
    if (target) noteFolder(target, policy);
  }
  // A file is known from before it is written until after it is removed. So one that is there both before and after
  // the known ones are read is among them, unless it is a stranger.
  const present = async (): Promise<Set<string>> => {
    const found = new Set<string>();
    for (const { archive, folder } of folders.values()) {
      const store = await filesOf(engine, { archive });
      for await (const key of store.list(folder)) found.add(store.locate(key));
    }
    return found;
  };
  const before = await present();
  for await (const { bundle } of bundlesOf(all))
    for (const { key } of bundle.files) known.add((await filesOf(engine, bundle)).locate(key));
  const unknown = before.difference(known);
  for (const file of unknown.size > 0 ? unknown.intersection(await present()) : [])
    problems.push(
      all.some(({ snapshot }) => ownBundleOf(engine.keyring(), snapshot.store, file))
        ? `${file} is one that the store has forgotten. A worker, or the next run, takes it up.`
        : `${file} is not one that Lapse lists, so no erasure reaches it and it never expires.`,
    );
  for (const { snapshot, policy } of all)
    for (const { destroyedAt, isNeeded } of await lostCopies(engine, snapshot, policy.id))
      if (isNeeded)
        problems.push(
          `The rows that ${policy.name} moved at ${formatInstant(destroyedAt)} are in a copy whose key is lost.`,
        );
  return { files, problems };
}

/** Gives up on the listed bundles of which no file is left, and on the copies that have no key. */
export async function forgetLost(
  engine: Engine,
  all: readonly Archiving[],
  by: string,
): Promise<{ records: number; copies: number }> {
  const total = { records: 0, copies: 0 };
  for (const { snapshot, policy } of all) {
    const lost: Bundle[] = [];
    const present = new Map<string, Set<string>>();
    // A bundle that was listed before its folder is read has all its files by then.
    for (const { bundle } of await Array.fromAsync(bundlesOf([{ snapshot, policy }]))) {
      const files = await filesOf(engine, bundle);
      const keys = present.get(bundle.archive) ?? new Set(await Array.fromAsync(files.list(folderOf(policy))));
      present.set(bundle.archive, keys);
      if (bundle.state === "listed" && !bundle.files.some(({ key }) => keys.has(key))) lost.push(bundle);
    }
    const copies = (await lostCopies(engine, snapshot, policy.id)).filter(({ isNeeded }) => isNeeded);
    await snapshot.store.behindFence(policy.namespace, async ({ tx, now }) => {
      // A batch then ends them, unless a hold might have rows in them.
      const text = "UPDATE lapse.undo_copies SET needed_until = now(), check_at = now() WHERE id = ANY($1::uuid[])";
      await tx.query(text, [copies.map(({ id }) => id)]);
      let records = 0;
      for (const bundle of lost) if (await unlistBundle(tx, bundle)) records += bundle.records;
      const detail = { policy: policy.name, event: "forgotten", records, copies: copies.length, by };
      if (records + copies.length > 0)
        await appendEntry(tx, { at: now, namespace: policy.namespace, kind: "archive", detail });
      total.records += records;
      total.copies += copies.length;
    });
  }
  return total;
}
