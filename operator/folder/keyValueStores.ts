import { randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { KEYRING_ENTRY } from "../../engine/crypto/keyring.ts";
import type { Installation } from "../../engine/db/installation.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import type { KeyValueStore } from "../runtime/cluster.ts";
import { chooseHome, unlessAbsent } from "./homeFolder.ts";
import type { KeyValueStores } from "./localCluster.ts";

/** What a cluster keeps in Secrets and ConfigMaps, in files under `folder`. Every store must answer. */
export async function storesOnDisk(engine: Installation, folder: string): Promise<KeyValueStores> {
  return storesAt(engine, await chooseHome(engine, folder, [...engine.stores.values()]));
}

export function storesAt(engine: Installation, home: string): KeyValueStores {
  return {
    keyring: fileStore(engine.settings.keyring.file, KEYRING_ENTRY),
    ruleBackups: folderStore(join(home, "holds")),
    checkpoints: folderStore(join(home, "checkpoints")),
  };
}

export function memoryStore(): KeyValueStore {
  const entries = new Map<string, string>();
  return {
    list: async () => new Map(entries),
    async update(name, change): Promise<string | undefined> {
      const next = change(entries.get(name));
      if (next === undefined) entries.delete(name);
      else entries.set(name, next);
      return next;
    },
  };
}

/** The system's own message quotes the file, which is named after a hold. */
function inFolder<T>(folder: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    const { code, syscall } = error as NodeJS.ErrnoException;
    if (!syscall) throw error;
    throw new Refusal("unavailable", `${code} in ${folder}. Make it a folder of files that Lapse can read and write.`);
  }
}

function updateFile(path: string, change: (current: string | undefined) => string | undefined): string | undefined {
  const current = unlessAbsent(() => readFileSync(path, "utf8"));
  const next = change(current);
  if (next === undefined) rmSync(path, { force: true });
  else if (next !== current) {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    // Written beside it and renamed, so that a crash or a reader never meets half a keyring.
    const draft = `${path}.${randomUUID()}~`;
    writeFileSync(draft, next, { mode: 0o600, flush: true });
    renameSync(draft, path);
  }
  return next;
}

/** A store with a file for each entry. */
export function folderStore(folder: string): KeyValueStore {
  /** A file that cannot be read is listed as empty. Its own reader then fails, and the list still has the others. */
  function entryIn(file: string): [string, string][] {
    try {
      const text = unlessAbsent(() => readFileSync(join(folder, file), "utf8"));
      return text === undefined ? [] : [[decodeURIComponent(file), text]];
    } catch {
      return [[decodeURIComponent(file), ""]];
    }
  }
  return {
    async list(): Promise<Map<string, string>> {
      const files = inFolder(folder, () => unlessAbsent(() => readdirSync(folder))) ?? [];
      return new Map(files.filter((file) => !file.endsWith("~")).flatMap(entryIn));
    },
    update: async (name, change) => inFolder(folder, () => updateFile(join(folder, encodeURIComponent(name)), change)),
  };
}

/** A store with one entry, in a file of any name. */
export function fileStore(path: string, entry: string): KeyValueStore {
  return {
    async list(): Promise<Map<string, string>> {
      const text = unlessAbsent(() => readFileSync(path, "utf8"));
      return new Map(text === undefined ? [] : [[entry, text]]);
    },
    update: async (_name, change) => updateFile(path, change),
  };
}
