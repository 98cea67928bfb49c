// The servers that a run breaks, and Lapse's own processes on them.
import { randomUUID } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { HOUR } from "../../engine/rules/duration.ts";
import { startMinio } from "../support/minio.ts";
import { createDatabase, type PostgresServer, startPostgres } from "../support/postgres.ts";
import { eventually, freePort, ROOT, type Started, scratchFolder, start } from "../support/processes.ts";
import { checkOutRelease } from "../support/released.ts";
import { startWebhookReceiver } from "../support/webhookReceiver.ts";
import type { Destruction, Span } from "./checker/history.ts";
import type { Owner } from "./control/control.ts";
import { folderControl } from "./control/folder.ts";
import { startKubernetes } from "./control/kubernetes.ts";
import { startProxy } from "./proxy.ts";
import type { Sabotage } from "./sabotage.ts";

export const NAMESPACE = "chaos";
export const LEDGER = "ledger";
export const VAULT = "vault";
export const SECRET = "a secret that is only for chaos";
/** Lapse survives a failover only within this. Under load, `fail-over` leaves its standby up to about 10 s behind. */
const MAX_REPLICA_LAG = "15s";

/** Two operators on Kubernetes; two instances of `lapse run`; or two operators, with every process starting as the last release. */
export const SETUPS = ["kubernetes", "run", "upgrade"] as const;

export type Role = "worker" | "api" | "operator";

export interface Member extends Started {
  role: string;
  /** Its application_name in Postgres. */
  name: string;
  apiPort: number;
  healthPort: number;
}

export function onPort(url: string, port: number) {
  return Object.assign(new URL(url), { port }).href;
}

export interface WorldOptions {
  setup: (typeof SETUPS)[number];
  sabotage?: Sabotage;
}

/** `onStop` is given each thing to end as it starts, so that a failure half-way leaves nothing running. */
export async function startWorld(onStop: (stop: () => unknown) => void, { setup, sabotage }: WorldOptions) {
  const owned: Owner = (thing) => {
    onStop(() => thing.stop());
    return thing;
  };
  const folder = scratchFolder("chaos");
  onStop(() => rmSync(folder, { recursive: true, force: true }));
  const kubernetes = setup === "run" ? undefined : await startKubernetes(owned, [NAMESPACE, LEDGER, VAULT]);
  const control = kubernetes?.control ?? folderControl(folder, () => world.storeUrl());
  const released = setup === "upgrade" ? checkOutRelease() : undefined;
  if (released) onStop(() => rmSync(released.folder, { recursive: true }));
  const options = { settings: { track_commit_timestamp: "on" } };
  const [primary, keyServer] = [owned(await startPostgres(options)), owned(await startPostgres(options))];
  const minio = owned(await startMinio());
  const { bucket: archiveBucket } = await minio.createBucket({ versioned: true });
  const [receiver, files] = [owned(await startWebhookReceiver()), owned(await startWebhookReceiver())];
  const proxies = {
    store: owned(await startProxy(primary.port)),
    keys: owned(await startProxy(keyServer.port)),
    bucket: owned(await startProxy(Number(new URL(minio.settings.endpoint).port))),
    kubernetes: kubernetes?.proxy,
  };
  const [storeUrl, keysUrl] = [await createDatabase(primary.url), await createDatabase(keyServer.url)];
  const keyringFile = join(folder, "keyring.json");
  const everyProcess: Member[] = [];

  async function launch(role: string, ...rest: string[]) {
    const name = `${role}-${randomUUID()}`;
    const apiPort = await freePort();
    const healthPort = role === "run" ? apiPort : await freePort();
    const s3 = { ...minio.settings, endpoint: `http://127.0.0.1:${proxies.bucket.port}` };
    const settings = {
      stores: {
        default: {
          url: `${onPort(storeUrl, proxies.store.port)}?application_name=${name}`,
          maxReplicaLag: MAX_REPLICA_LAG,
        },
      },
      keys: { url: onPort(keysUrl, proxies.keys.port) },
      keyring: { file: keyringFile },
      auth: { secret: SECRET },
      blobs: { s3 },
      purgeTargets: {
        content: { webhook: receiver.settings },
        files: { webhook: files.settings, namespaces: [LEDGER] },
      },
      ...(!world.runsRelease && {
        archiveTargets: { cold: { s3: { ...s3, bucket: archiveBucket }, gatherFor: "2s" } },
      }),
      api: { port: apiPort },
      health: { port: healthPort },
      operator: { namespace: "default" },
    };
    writeFileSync(join(folder, name), JSON.stringify(settings));
    const env = {
      AWS_EC2_METADATA_DISABLED: "true",
      ...control.env,
      CLOCK_OFFSET: String((everyProcess.length % 2 ? 3 : -5) * HOUR),
      EDIT: JSON.stringify(sabotage ?? null),
    };
    const program = world.runsRelease && rest.length === 0 ? released.program : join(ROOT, "bin/lapse.js");
    const command = [role, ...(role === control.role ? control.args : rest), "--config", join(folder, name)];
    const args = ["--import", join(import.meta.dirname, "preload.js"), program, ...command];
    const started = start(process.execPath, args, { env, cwd: folder });
    onStop(() => started.stop("SIGKILL"));
    everyProcess.push({ ...started, role, name, apiPort, healthPort });
    return everyProcess.at(-1);
  }

  const plays = ({ role }: Member, part: Role) => role === part || (role === "run" && part !== "api");
  const world = {
    control,
    folder,
    /** Whether the processes that start from now on are of the last release. */
    runsRelease: released !== undefined,
    plane: kubernetes?.plane,
    minio,
    archiveBucket,
    proxies,
    keyServer,
    keysUrl,
    keyringFile,
    everyProcess,
    primary,
    formerPrimaries: [] as PostgresServer[],
    lost: [] as Span[],
    purges: [] as Destruction[],
    filePurges: [] as { id: string; at: number }[],
    /** The long-lived processes that should be running. */
    members: new Set<Member>(),
    owned,
    launch,
    /** Not through the proxy. */
    storeUrl: (server = world.primary) => onPort(storeUrl, server.port),
    inRole: (role: Role) => [...world.members].filter((member) => plays(member, role)),

    /** Starts a process, and takes it into service once it is ready. */
    async join(role: string, tries = 10): Promise<void> {
      const member = await launch(role);
      const answers = async (port: number, path: string) => (await fetch(`http://127.0.0.1:${port}${path}`)).ok;
      // `lapse run` does not start while a database is away, and leaves it to its supervisor to try again.
      const foundNoDatabase = () =>
        role === "run" && member.child.exitCode !== null && !member.output().includes("started");
      await eventually(() => foundNoDatabase() || answers(member.healthPort, "/readyz"), 60_000).catch(() => {
        throw new Error(`A ${role} did not become ready:\n${member.output().slice(-2000)}`);
      });
      if (foundNoDatabase() && tries > 1) return world.join(role, tries - 1);
      if (foundNoDatabase()) throw new Error(member.output());
      if (role === "api") await eventually(() => answers(member.apiPort, "/openapi.json"));
      world.members.add(member);
    },
    leave(member: Member, signal: NodeJS.Signals) {
      world.members.delete(member);
      return member.stop(signal);
    },
    /** Runs a command to its end. */
    async command(name: string, ...args: string[]) {
      const { exited, output } = await launch(name, ...args);
      return { code: await exited, output: output() };
    },
    async migrate() {
      const { code, output } = await world.command("migrate");
      if (code !== 0) throw new Error(output);
    },
  };
  receiver.answer(({ payload }) => {
    const at = Date.now();
    for (const { id } of payload.data.items)
      world.purges.push({ source: "external", id, at, committedAt: at, lost: false });
    return 204;
  });
  files.answer(({ payload }) => {
    world.filePurges.push(...payload.data.items.map(({ id }) => ({ id, at: Date.now() })));
    return 204;
  });
  return world;
}

export type World = Awaited<ReturnType<typeof startWorld>>;
