import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { signToken } from "../api/auth.ts";
import { KEYRING_ENTRY } from "../engine/crypto/keyring.ts";
import { Refusal } from "../engine/rules/refusal.ts";
import { createLog } from "../engine/runtime/log.ts";
import { runLoop } from "../engine/runtime/loop.ts";
import { startTelemetry } from "../engine/runtime/telemetry.ts";
import { formatProblem } from "../engine/runtime/yamlFile.ts";
import { ManifestFolder } from "../operator/folder/manifestFolder.ts";
import { messagePolicies, serveChatPage } from "./chatPage.ts";
import { type InstallationOptions, LOCAL_FOLDER, loadSettings } from "./installation.ts";
import { EMBEDDED_URL, type Local, openLocal, runLocal } from "./local.ts";
import { printable } from "./output.ts";
import { stopSignal } from "./serving.ts";
import { temporaryFolder } from "./temporaryFolder.ts";

export interface DevOptions extends InstallationOptions {
  filename: string;
  port: number;
  namespace: string;
}

/** Reconciler, worker and API in one process, following a folder of manifests. */
export async function runDev(options: DevOptions): Promise<void> {
  const folder = new ManifestFolder(options.filename, options.namespace);
  // Starting without a hold that could not be read might destroy what it covers.
  const problems = folder.read() ?? [];
  if (problems.length > 0) throw new Refusal("invalid", problems.map(formatProblem).join("\n"));

  const loaded = loadSettings({ ...options, databaseUrl: options.databaseUrl ?? EMBEDDED_URL });
  const givenSecret = process.env.LAPSE_AUTH_SECRET || loaded.auth.secret;
  const secret = givenSecret ?? randomBytes(32).toString("hex");
  // A database in memory takes its blobs and its keyring with it, and leaves those of a real one alone.
  const scratch = loaded.stores.default?.url === EMBEDDED_URL ? temporaryFolder("dev") : undefined;
  const keyring = scratch ? { ...loaded.keyring, file: join(scratch, KEYRING_ENTRY) } : loaded.keyring;
  const local = await openLocal({
    settings: { ...loaded, keyring, auth: { ...loaded.auth, secret } },
    folder: scratch ?? LOCAL_FOLDER,
    log: createLog(loaded.logLevel === "info" ? "warn" : loaded.logLevel),
    onEvent: ({ kind, metadata }, { reason, message }) =>
      console.log(
        printable(
          `${kind} ${metadata.namespace}/${metadata.name}: ${message.startsWith(reason) ? "" : `${reason}. `}${message}`,
        ),
      ),
  });
  const { app, engine, cluster } = local;
  const telemetry = startTelemetry("lapse-dev", engine.settings.telemetry, engine.metrics);
  const stopping = stopSignal(engine.shutdown);
  const finished = new AbortController();
  let ready = false;
  app.get("/healthz", async () => "ok\n");
  app.get("/readyz", (_request, reply) =>
    reply.code(ready ? 200 : 503).send(ready ? "ok\n" : "reconciling the manifests\n"),
  );
  app.get("/metrics", (request, reply) => telemetry.serveMetrics(request.raw, reply.hijack().raw));
  await serveChatPage(local, secret);

  const follow = async (): Promise<void> => {
    const found = folder.read();
    for (const problem of found ?? []) console.error(printable(formatProblem(problem)));
    if (found) folder.applyTo(cluster);
  };
  try {
    const origin = await local.listen(options.port);
    folder.applyTo(cluster);
    void runLoop({ name: "manifests", every: 150, runOnce: follow }, engine, finished.signal);
    await runLocal(local, stopping, async () => {
      ready = true;
      console.log(await welcome(local, origin, givenSecret ? undefined : secret, options));
    });
  } finally {
    finished.abort();
    await local.close();
    await telemetry.stop();
  }
}

async function welcome(
  local: Local,
  origin: string,
  madeSecret: string | undefined,
  options: DevOptions,
): Promise<string> {
  const isEmbedded = local.engine.settings.stores.default?.url === EMBEDDED_URL;
  const lines = [
    "",
    `Lapse is ready at ${origin}, and follows ${options.filename}.`,
    `A chat to try it on: ${origin}/chat/`,
  ];
  if (isEmbedded) lines.push("The database is in memory, and ends with this process. Pass --database-url to keep it.");
  if (!madeSecret) return lines.join("\n");
  const { namespace = options.namespace, policies = [] } = (await messagePolicies(local)) ?? {};
  const curl = (method: string, path: string, body: object): string =>
    `  curl -X ${method} ${origin}${path} -H "Authorization: Bearer $TOKEN" -H 'Content-Type: application/json' -d '${JSON.stringify(body)}'`;
  return [
    ...lines,
    "",
    `\`lapse token\` makes tokens, with LAPSE_AUTH_SECRET=${madeSecret}. This one is alice's, with a backend's scope:`,
    `  TOKEN=${await signToken(madeSecret, { namespace, account: "alice", service: true })}`,
    curl("PUT", "/v1/conversations/first", { members: ["alice", "bob"], policies: [policies[0]?.name ?? "default"] }),
    curl("POST", "/v1/messages", { conversationId: "first", ciphertext: "aGVsbG8=" }),
  ].join("\n");
}
