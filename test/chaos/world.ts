// The servers that a run breaks, and Lapse's own processes on them.
import { randomUUID } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { HOUR } from "../../engine/rules/duration.ts";
import { startMinio } from "../support/minio.ts";
import { createDatabase, type PostgresServer, startPostgres } from "../support/postgres.ts";
import { eventually, freePort, ROOT, type Started, scratchFolder, start } from "../support/processes.ts";
import { startSilentProxy } from "../support/silentProxy.ts";
import { startWebhookReceiver } from "../support/webhookReceiver.ts";
import type { Destruction, Span } from "./checker/history.ts";
import type { Owner } from "./control/control.ts";
import { folderControl } from "./control/folder.ts";
import { startKubernetes } from "./control/kubernetes.ts";
import type { Sabotage } from "./sabotage.ts";

export const NAMESPACE = "chaos";
export const SECRET = "a secret that is only for chaos";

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
  /** Default: the operator follows a folder of manifests. */
  onKubernetes?: boolean;
  sabotage?: Sabotage;
}

/** `onStop` is given each thing to end as it starts, so that a failure half-way leaves nothing running. */
export async function startWorld(onStop: (stop: () => unknown) => void, { onKubernetes, sabotage }: WorldOptions) {
  const owned: Owner = (thing) => {
    onStop(() => thing.stop());
    return thing;
  };
  const folder = scratchFolder("chaos");
  onStop(() => rmSync(folder, { recursive: true, force: true }));
  const kubernetes = onKubernetes ? await startKubernetes(owned, NAMESPACE) : undefined;
  const control = kubernetes?.control ?? folderControl(folder);
  const options = { settings: { track_commit_timestamp: "on" } };
  const [primary, keyServer] = [owned(await startPostgres(options)), owned(await startPostgres(options))];
  const minio = owned(await startMinio());
  const receiver = owned(await startWebhookReceiver());
  const proxies = {
    store: owned(await startSilentProxy(primary.port)),
    keys: owned(await startSilentProxy(keyServer.port)),
    bucket: owned(await startSilentProxy(Number(new URL(minio.settings.endpoint).port))),
    kubernetes: kubernetes?.proxy,
  };
  const [storeUrl, keysUrl] = [await createDatabase(primary.url), await createDatabase(keyServer.url)];
  const keyringFile = join(folder, "keyring.json");
  const everyProcess: Member[] = [];

  async function launch(role: string) {
    const name = `${role}-${randomUUID()}`;
    const [apiPort, healthPort] = [await freePort(), await freePort()];
    const settings = {
      stores: { default: { url: `${onPort(storeUrl, proxies.store.port)}?application_name=${name}` } },
      keys: { url: onPort(keysUrl, proxies.keys.port) },
      keyring: { file: keyringFile },
      auth: { secret: SECRET },
      blobs: { s3: { ...minio.settings, endpoint: `http://127.0.0.1:${proxies.bucket.port}` } },
      purgeTargets: { content: { webhook: receiver.settings } },
      api: { port: apiPort },
      health: { port: healthPort },
      operator: { namespace: "default" },
    };
    writeFileSync(join(folder, name), JSON.stringify(settings));
    const env = {
      AWS_EC2_METADATA_DISABLED: "true",
      ...control.operator.env,
      CLOCK_OFFSET: String((everyProcess.length % 2 ? 3 : -5) * HOUR),
      EDIT: JSON.stringify(sabotage ?? null),
    };
    const program = role === "operator" ? control.operator.program : join(ROOT, "bin/lapse.js");
    const args = ["--import", join(import.meta.dirname, "preload.js"), program, role, "--config", join(folder, name)];
    const started = start(process.execPath, args, { env, cwd: folder });
    onStop(() => started.stop("SIGKILL"));
    everyProcess.push({ ...started, role, name, apiPort, healthPort });
    return everyProcess.at(-1);
  }

  const world = {
    control,
    plane: kubernetes?.plane,
    minio,
    proxies,
    keyServer,
    keysUrl,
    keyringFile,
    everyProcess,
    primary,
    formerPrimaries: [] as PostgresServer[],
    lost: [] as Span[],
    purges: [] as Destruction[],
    /** The long-lived processes that should be running. */
    members: new Set<Member>(),
    owned,
    launch,
    /** Not through the proxy. */
    storeUrl: (server = world.primary) => onPort(storeUrl, server.port),
    inRole: (role: Role) => [...world.members].filter((member) => member.role === role),

    /** Starts a process, and takes it into service once it is ready. */
    async join(role: string) {
      const member = await launch(role);
      const answers = async (port: number, path: string) => (await fetch(`http://127.0.0.1:${port}${path}`)).ok;
      await eventually(() => answers(member.healthPort, "/readyz"), 60_000).catch(() => {
        throw new Error(`A ${role} did not become ready:\n${member.output().slice(-2000)}`);
      });
      if (role === "api") await eventually(() => answers(member.apiPort, "/openapi.json"));
      world.members.add(member);
    },
    leave(member: Member, signal: NodeJS.Signals) {
      world.members.delete(member);
      return member.stop(signal);
    },
    async migrate() {
      const migration = await launch("migrate");
      if ((await migration.exited) !== 0) throw new Error(migration.output());
    },
  };
  receiver.answer(({ payload }) => {
    const at = Date.now();
    for (const { id } of payload.data.items)
      world.purges.push({ source: "external", id, at, committedAt: at, lost: false });
    return 204;
  });
  return world;
}

export type World = Awaited<ReturnType<typeof startWorld>>;
