import { type Command, Option } from "commander";
import { followKeyringFile } from "../engine/crypto/keyring.ts";
import { storeTag } from "../engine/crypto/messageId.ts";
import type { BlobStore } from "../engine/db/blobs/blobStore.ts";
import type { Database } from "../engine/db/database.ts";
import { openPostgres } from "../engine/db/postgres.sql.ts";
import { Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import { check, inOneLine } from "../engine/rules/problems.ts";
import { Refusal } from "../engine/rules/refusal.ts";
import { createLog, type Logger } from "../engine/runtime/log.ts";
import { Metrics } from "../engine/runtime/metrics.ts";
import { type Settings, settingsSchema } from "../engine/runtime/settings.ts";
import { readSettingsFile } from "../engine/runtime/settingsFile.ts";
import { externalSource } from "../engine/sources/external/source.ts";
import { messageSource } from "../engine/sources/messages/source.ts";
import { tableSource } from "../engine/sources/table/source.ts";

/** Where `lapse dev` keeps its keyring and blobs, and where the other commands look for them. */
export const LOCAL_FOLDER = ".lapse";

export interface InstallationOptions {
  config?: string;
  databaseUrl?: string;
}

export function configOption(): Option {
  return new Option("--config <file>", "the settings file").env("LAPSE_CONFIG");
}

export function withInstallationOptions(command: Command): Command {
  return command
    .addOption(configOption())
    .addOption(
      new Option("--database-url <url>", "short for one store named default, with its keys beside it").env(
        "LAPSE_DATABASE_URL",
      ),
    );
}

export function loadSettings({ config, databaseUrl }: InstallationOptions): Settings {
  const { LAPSE_BACKUP_ROLE: backupRole, LAPSE_ACCEPT_PUBLICATIONS: publications } = process.env;
  const store = {
    url: databaseUrl,
    ...(backupRole && { backupRole }),
    ...(publications && { acceptPublications: publications.split(",").flatMap((name) => name.trim() || []) }),
  };
  const shorthand = databaseUrl ? { stores: { default: store }, keys: { colocate: true } } : undefined;
  if (config) return readSettingsFile(config, process.env, shorthand);
  if (!shorthand)
    throw new Refusal(
      "invalid",
      "Lapse needs a database. Set LAPSE_DATABASE_URL, or pass --database-url URL or --config FILE.",
    );
  const { value, problems } = check(settingsSchema, {
    ...shorthand,
    auth: { secret: process.env.LAPSE_AUTH_SECRET || undefined },
  });
  if (problems) throw new Refusal("invalid", inOneLine(problems).replace("stores.default.url", "The database URL"));
  return value;
}

export interface OpenEngine extends Engine {
  close(): Promise<void>;
}

export interface Overrides {
  log?: Logger;
  blobs?: BlobStore;
  /** Takes the place of the default store's connection. */
  embedded?: Database;
  /** The `application_name` of its sessions in the stores. Expiry gives way to sessions of any name but its own. */
  application?: string | undefined;
}

/** Wires an installation together. It connects to nothing until it is used. */
export async function openEngine(settings: Settings, overrides: Overrides = {}): Promise<OpenEngine> {
  const names = Object.keys(settings.stores);
  const clash = names.find((name, index) => names.slice(0, index).some((other) => storeTag(other) === storeTag(name)));
  if (clash)
    throw new Refusal(
      "invalid",
      `The store name ${clash} has the same tag in message ids as another. Give the newer store another name.`,
    );
  if (settings.keys?.colocate && !names.includes("default"))
    throw new Refusal("invalid", "keys.colocate needs a store named default.");

  const open = (name: string, store: Settings["stores"][string]): Database =>
    (name === "default" && overrides.embedded) || openPostgres(store, `store ${name}`, overrides.application);
  const stores = new Map(
    Object.entries(settings.stores).map(([name, store]) => [name, new Store(name, store, open(name, store))]),
  );
  const keys = settings.keys?.url
    ? openPostgres({ ...settings.keys, url: settings.keys.url }, "the key database")
    : settings.keys && stores.get("default")?.database;
  const shutdown = new AbortController();
  const blobs = settings.blobs
    ? (await import("../engine/db/blobs/s3.ts")).openS3Blobs(settings.blobs, shutdown.signal)
    : overrides.blobs;
  const databases = new Set([...[...stores.values()].map(({ database }) => database), ...(keys ? [keys] : [])]);
  return {
    settings,
    sources: { messages: messageSource, external: externalSource, table: tableSource },
    stores,
    keys,
    blobs,
    keyring: followKeyringFile(settings.keyring.file),
    clock: Date.now,
    log: overrides.log ?? createLog(settings.logLevel),
    metrics: new Metrics(),
    shutdown,
    close: async () => void (await Promise.all([...databases].map((database) => database.close()))),
  };
}

/** Runs a command on an installation. One that `lapse dev` made has its blobs in the local folder. */
export async function withEngine<T>(
  options: InstallationOptions,
  use: (engine: Engine) => Promise<T>,
  application?: string,
): Promise<T> {
  const settings = loadSettings(options);
  const local = options.config
    ? undefined
    : (await import("../engine/db/blobs/folder.ts")).openFolderBlobs(`${LOCAL_FOLDER}/blobs`, () => "");
  const engine = await openEngine(settings, { blobs: local, application });
  try {
    return await use(engine);
  } finally {
    await engine.close();
  }
}

/** The named stores, or all. */
export function chooseStores(engine: Engine, names: string | undefined): Store[] {
  if (!names) return [...engine.stores.values()];
  return names.split(",").map((name) => {
    const store = engine.stores.get(name.trim());
    if (!store)
      throw new Refusal(
        "invalid",
        `There is no store named ${name.trim()}. The stores are: ${[...engine.stores.keys()].join(", ")}.`,
      );
    return store;
  });
}
