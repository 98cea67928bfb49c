import { join } from "node:path";
import type { FastifyInstance } from "fastify";
import { serveFolderBlobs } from "../api/folderBlobs.ts";
import { createApi } from "../api/server.ts";
import { openFolderBlobs } from "../engine/db/blobs/folder.ts";
import { claimStore } from "../engine/db/governor.sql.ts";
import type { Installation } from "../engine/db/installation.ts";
import { migrateAll } from "../engine/db/migrateAll.ts";
import { Refusal } from "../engine/rules/refusal.ts";
import type { Resource } from "../engine/rules/resource.ts";
import type { Logger } from "../engine/runtime/log.ts";
import { delay } from "../engine/runtime/loop.ts";
import type { Settings } from "../engine/runtime/settings.ts";
import { memoryStore, storesOnDisk } from "../operator/folder/keyValueStores.ts";
import { LocalCluster } from "../operator/folder/localCluster.ts";
import { type Operator, startOperator } from "../operator/operator.ts";
import type { ClusterEvent } from "../operator/runtime/cluster.ts";
import { runWorker } from "../workers/worker.ts";
import { type OpenEngine, openEngine } from "./installation.ts";
import { listen } from "./serving.ts";

/** Passes the settings' check in place of a URL, when the store is embedded. */
export const EMBEDDED_URL = "postgres://embedded";

export interface LocalOptions {
  settings: Settings;
  /** For blobs, rule backups and checkpoints. */
  folder: string;
  log?: Logger;
  onEvent(resource: Resource, event: ClusterEvent): void;
}

/** A whole installation in one process, with no Kubernetes. */
export interface Local {
  engine: OpenEngine;
  cluster: LocalCluster;
  /** Not yet listening, so that routes can be added. */
  app: FastifyInstance;
  /** Listens on loopback, and returns the origin. */
  listen(port: number): Promise<string>;
  close(): Promise<void>;
}

export async function setUpSchemas(engine: Installation): Promise<void> {
  const failed = (await migrateAll(engine)).find(({ error }) => error);
  if (failed) throw new Refusal("unavailable", `The schema of ${failed.database} could not be set up: ${failed.error}`);
}

export async function openLocal({ settings, folder, log, onEvent }: LocalOptions): Promise<Local> {
  let origin = "";
  const isEmbedded = settings.stores.default?.url === EMBEDDED_URL;
  const embedded = isEmbedded ? await (await import("../engine/db/embedded.ts")).openEmbedded() : undefined;
  const blobs = openFolderBlobs(join(folder, "blobs"), () => origin);
  const engine = await openEngine(settings, { log, blobs, embedded });
  await setUpSchemas(engine).catch(async (error) => {
    await engine.close();
    throw error;
  });
  const inMemory = embedded && { ruleBackups: memoryStore(), checkpoints: memoryStore() };
  const cluster = new LocalCluster({ ...(await storesOnDisk(engine, folder)), ...inMemory }, onEvent);
  const app = await createApi(engine);
  serveFolderBlobs(app, blobs);
  return {
    engine,
    cluster,
    app,
    async listen(port): Promise<string> {
      origin = await listen(app, "127.0.0.1", port);
      return origin;
    },
    async close(): Promise<void> {
      await app.close();
      await engine.close();
    },
  };
}

/** Resolves once the operator has put every rule in force, and throws if the keyring stands in the way. */
export async function untilReady(operator: Operator, signal: AbortSignal): Promise<void> {
  while (operator.notReady() !== undefined && !signal.aborted) {
    const trouble = operator.keyringTrouble();
    if (trouble) throw new Refusal("unavailable", trouble);
    await delay(20, signal);
  }
}

/** Runs the operator, and then a worker: the manifests may have gained a hold since the store last saw them. */
export async function runLocal(
  { engine, cluster }: Local,
  stopping: AbortSignal,
  onReady: () => Promise<void> | void,
): Promise<void> {
  for (const { database } of engine.stores.values()) await claimStore(database, "folder");
  const failed = new AbortController();
  const signal = AbortSignal.any([stopping, failed.signal]);
  const operator = startOperator(engine, cluster, signal, { periods: { checkpoint: 1000 }, governor: "folder" });
  let working: Promise<void> | undefined;
  try {
    await untilReady(operator, signal);
    working = runWorker(engine, [...engine.stores.values()], signal);
    if (!signal.aborted) await onReady();
  } catch (error) {
    failed.abort();
    throw error;
  } finally {
    await Promise.all([operator.stopped, working]);
  }
}
