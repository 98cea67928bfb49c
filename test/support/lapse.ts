import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { signToken } from "../../api/auth.ts";
import { type Local, openLocal, untilReady } from "../../cli/local.ts";
import type { Kind } from "../../engine/rules/resource.ts";
import { createLog } from "../../engine/runtime/log.ts";
import { settingsSchema } from "../../engine/runtime/settings.ts";
import { startOperator } from "../../operator/operator.ts";
import { sweep } from "../../workers/sweep.ts";
import { runWorker } from "../../workers/worker.ts";
import { afterTest } from "./afterTest.ts";
import { lapseProcess, runLapse } from "./commands.ts";
import { createDatabase, query } from "./postgres.ts";
import { eventually, scratchFolder, type start } from "./processes.ts";

export const NAMESPACE = "chat";
export const SECRET = "a secret that is only for tests";
/** For an installation that serves one test. A session's first statements cost the server many times what later ones do. */
const SMALL_POOL = 5;

export interface LapseOptions {
  /** Default: the run's shared server. */
  serverUrl?: string;
  /** Default: one store named default. Each gets a new database unless it has a url. */
  stores?: Record<string, object>;
  /** Connections to each store that does not say. */
  poolSize?: number;
  /** Further settings. The keys get a database of their own unless these say otherwise. */
  settings?: object;
  /** False leaves the in-process worker stopped. */
  worker?: boolean;
  /** False leaves the operator stopped. */
  operator?: boolean;
  /** The resources of an earlier installation, to go on with. */
  cluster?: Local["cluster"];
  /** Specs to put in force, by name. */
  policies?: Record<string, object>;
}

/** Operator, API and worker in this process, on real Postgres. The local cluster takes the API server's place. */
export async function startLapse(options: LapseOptions = {}) {
  const serverUrl = options.serverUrl ?? (await import("vitest")).inject("postgresUrl");
  const folder = scratchFolder("installation");
  const stores: Record<string, { url: string; maxReplicaLag: string; poolSize?: number }> = {};
  for (const [name, store] of Object.entries(options.stores ?? { default: {} })) {
    // What a failover could need is kept for this long, and tests wait for it to go.
    stores[name] = {
      maxReplicaLag: "1s",
      poolSize: options.poolSize,
      ...store,
      url: (store as { url?: string }).url ?? (await createDatabase(serverUrl)),
    };
  }
  const written = {
    stores,
    keys: (options.settings as { keys?: object })?.keys ?? { url: await createDatabase(serverUrl) },
    keyring: { file: join(folder, "keyring.json") },
    auth: { secret: SECRET },
    health: { port: 0 },
    api: { requestsPerMinute: 1_000_000 },
    ...options.settings,
  };
  const configFile = join(folder, "settings.json");
  writeFileSync(configFile, JSON.stringify(written));
  const settings = settingsSchema.parse(written);
  const logs: string[] = [];
  const events: { name: string; reason: string; message: string }[] = [];
  const log = createLog("info", { write: (line) => logs.push(line) });
  const local = await openLocal({
    settings,
    folder,
    log,
    onEvent: ({ metadata }, event) => events.push({ name: metadata.name, ...event }),
  });
  const { engine } = local;
  const cluster = options.cluster ?? local.cluster;
  const url = await local.listen(0);
  const allStores = [...engine.stores.values()];
  const running = new Map<string, () => Promise<void>>();
  const processes: ReturnType<typeof start>[] = [];

  function begin(part: string, run: (signal: AbortSignal) => Promise<void>) {
    const stopping = new AbortController();
    const stopped = run(stopping.signal);
    running.set(part, () => {
      running.delete(part);
      stopping.abort();
      return stopped;
    });
  }

  const token = (account: string, { namespace = NAMESPACE, service = account === "backend" } = {}) =>
    signToken(SECRET, { namespace, account, service });

  const lapse = {
    url,
    engine,
    cluster,
    folder,
    configFile,
    logs,
    events,
    token,
    storeUrl: (store = "default") => stores[store].url,
    keysUrl: settings.keys?.url ?? stores.default?.url,
    sql: (text: string, values?: unknown[], store = "default") => query(stores[store].url, text, values),
    count: async (from: string, store = "default") =>
      (await lapse.sql(`SELECT count(*)::int AS n FROM ${from}`, [], store))[0].n as number,
    countKeys: async () =>
      (await query(lapse.keysUrl, "SELECT count(*)::int AS n FROM lapse_keys.keys"))[0].n as number,

    startWorker: () => begin("worker", (signal) => runWorker(engine, allStores, signal)),
    stopWorker: async () => running.get("worker")?.(),
    /** Resolves once every store is confirmed, unless `wait` is false. */
    async startOperator(wait = true) {
      let ready = Promise.resolve();
      begin("operator", (signal) => {
        const operator = startOperator(engine, cluster, signal);
        if (wait) ready = untilReady(operator, signal);
        return operator.stopped;
      });
      await ready;
    },
    stopOperator: async () => running.get("operator")?.(),
    sweep: (budget = 60_000) => sweep(engine, allStores, budget, new AbortController().signal),
    /** A role as a process of its own, on this installation. */
    spawn(args: string[], spawnOptions: Parameters<typeof start>[2] = {}) {
      processes.push(lapseProcess([...args, "--config", configFile], spawnOptions));
      return processes[processes.length - 1];
    },
    cli: (...args: string[]) => runLapse([...args, "--config", configFile], { cwd: folder }),

    status: async (kind: Kind, name: string, namespace = NAMESPACE) =>
      (await cluster.get(kind, namespace, name))?.status,
    /** Waits until a condition speaks of the current generation with this reason, or any, and returns it with the status. */
    condition: (kind: Kind, name: string, type: string, reason?: string, namespace = NAMESPACE) =>
      eventually(async () => {
        const { status, metadata } = await cluster.get(kind, namespace, name);
        const found = status?.conditions?.find(
          (condition) => condition.type === type && condition.observedGeneration === metadata.generation,
        );
        if (!found || (reason && found.reason !== reason))
          throw new Error(`${kind} ${name} is not ${type}/${reason}: ${JSON.stringify(status)}`);
        return { ...status, ...found };
      }),
    /** Applies a policy, and waits for its Ready condition to have this reason. */
    policy(name: string, spec: object, { reason = "InForce", namespace = NAMESPACE, annotations = {} } = {}) {
      cluster.apply({ kind: "RetentionPolicy", namespace, name, annotations, written: spec });
      return lapse.condition("RetentionPolicy", name, "Ready", reason, namespace);
    },
    hold(
      name: string,
      spec: object,
      { reason = "release" in spec ? "Released" : "Active", namespace = NAMESPACE } = {},
    ) {
      cluster.apply({ kind: "LegalHold", namespace, name, annotations: {}, written: { reason: "A test", ...spec } });
      return lapse.condition("LegalHold", name, "Active", reason, namespace);
    },
    minimum(
      name: string,
      spec: object,
      { reason = "release" in spec ? "Released" : "Active", namespace = NAMESPACE } = {},
    ) {
      cluster.apply({
        kind: "RetentionMinimum",
        namespace,
        name,
        annotations: {},
        written: { reason: "The law", ...spec },
      });
      return lapse.condition("RetentionMinimum", name, "Active", reason, namespace);
    },
    map(spec: object, { reason = "InForce", namespace = NAMESPACE, name = "shop" } = {}) {
      cluster.apply({ kind: "DataMap", namespace, name, annotations: {}, written: spec });
      return lapse.condition("DataMap", name, "Ready", reason, namespace);
    },
    /** Applies an erasure request, and waits for its Ready condition to have this reason. */
    erase(
      name: string,
      accounts: unknown[],
      { reason = "InEffect", namespace = NAMESPACE, annotations = {}, ...rest } = {},
    ) {
      const written = { reference: name.toUpperCase(), subjects: subjectsOf(accounts), ...rest };
      cluster.apply({ kind: "ErasureRequest", namespace, name, annotations, written });
      return lapse.condition("ErasureRequest", name, "Ready", reason, namespace);
    },
    async release(name: string, namespace = NAMESPACE) {
      const { spec } = await cluster.get("LegalHold", namespace, name);
      return lapse.hold(name, { ...(spec as object), release: { reason: "The case is closed" } }, { namespace });
    },

    /** Calls the API as an account. The account `backend` has the service scope. */
    async call(
      account: string,
      method: string,
      path: string,
      body?: unknown,
      { headers = {}, namespace = NAMESPACE } = {},
    ) {
      const authorization = `Bearer ${await token(account, { namespace })}`;
      const response = await fetch(url + path, {
        method,
        headers: { authorization, ...headers },
        body: body === undefined ? undefined : JSON.stringify(body),
      });
      const text = await response.text();
      return { status: response.status, headers: response.headers, body: text ? JSON.parse(text) : undefined };
    },
    async conversation(id: string, members: string[], rest: object = {}, namespace = NAMESPACE) {
      return expectStatus(
        200,
        await lapse.call(
          "backend",
          "PUT",
          `/v1/conversations/${encodeURIComponent(id)}`,
          { members, ...rest },
          { namespace },
        ),
      );
    },
    /** Sends a message, and returns `{ messageId, createdAt, expiresAt }`. */
    async send(account: string, conversationId: string, rest: object = {}, namespace = NAMESPACE) {
      return expectStatus(
        201,
        await lapse.call(
          account,
          "POST",
          "/v1/messages",
          { conversationId, ciphertext: "aGVsbG8=", ...rest },
          { namespace },
        ),
      );
    },

    /** Ends a namespace's rules, which the loops would otherwise go on counting for the rest of the file. */
    endRules(namespace: string) {
      for (const { kind, metadata, spec } of cluster.all().filter(({ metadata }) => metadata.namespace === namespace)) {
        const { name } = metadata;
        const ending = { [kind === "ErasureRequest" ? "withdraw" : "release"]: { reason: "The test is over" } };
        if (kind === "RetentionPolicy" || kind === "DataMap") cluster.remove(kind, namespace, name);
        else cluster.apply({ kind, namespace, name, annotations: {}, written: { ...ending, ...(spec as object) } });
      }
    },

    async stop() {
      await Promise.all([
        ...processes.map((child) => child.stop("SIGKILL")),
        ...[...running.values()].map((stop) => stop()),
      ]);
      await local.close();
      rmSync(folder, { recursive: true, force: true });
    },
  };

  if (options.operator !== false) await lapse.startOperator();
  for (const [name, spec] of Object.entries(options.policies ?? {})) await lapse.policy(name, spec);
  if (options.worker !== false) lapse.startWorker();
  return lapse;
}

export type Lapse = Awaited<ReturnType<typeof startLapse>>;

/** As `startLapse`, for the length of the test that calls it. */
export async function lapseForTest(options: LapseOptions = {}) {
  const lapse = await startLapse({ poolSize: SMALL_POOL, ...options });
  afterTest(lapse.stop);
  return lapse;
}

/** An object stands for a person of the map, and anything else for an account. */
export function subjectsOf(subjects: unknown[]) {
  return { ...Object.groupBy(subjects, (each) => (typeof each === "object" ? "people" : "accounts")) };
}

function expectStatus(wanted: number, { status, body }) {
  if (status !== wanted) throw new Error(`Expected ${wanted}, and got ${status}: ${JSON.stringify(body)}`);
  return body;
}
