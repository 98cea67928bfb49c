import { generateKeyPairSync, randomBytes } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { KubeConfig } from "@kubernetes/client-node";
import { type ApiAddress, type KubeClients, kubeClients } from "./kubeClients.ts";
import { eventually, freePort, type Started, scratchFolder, start } from "./processes.ts";

const LOOPBACK = "127.0.0.1";

// Only controllers that talk to the API server alone: none for nodes, volumes or clouds.
const CONTROLLERS = [
  "deployment-controller",
  "replicaset-controller",
  "job-controller",
  "cronjob-controller",
  "garbage-collector-controller",
  "namespace-controller",
  "serviceaccount-controller",
  "root-ca-certificate-publisher-controller",
  "clusterrole-aggregation-controller",
];

export interface ControlPlane extends KubeClients {
  address: ApiAddress;
  /** Ends the API server as a crash does. etcd keeps its data. */
  halt(): Promise<void>;
  boot(): Promise<void>;
  /** Ends everything and removes its files. */
  stop(): Promise<void>;
}

export function loadKubeconfig(path: string): KubeConfig {
  const config = new KubeConfig();
  config.loadFromFile(path);
  return config;
}

/** Starts etcd and kube-apiserver on loopback, as envtest does. There is no node, so no container ever runs. */
export async function startControlPlane({ controllerManager = false } = {}): Promise<ControlPlane> {
  const folder = scratchFolder("control-plane");
  const file = (name: string, content: string) => {
    writeFileSync(join(folder, name), content, { mode: 0o600 });
    return join(folder, name);
  };
  const env = { PATH: process.env.PATH, HOME: folder, GOGC: "300" };
  const serve = (program: string, flags: Record<string, string | number | boolean>) =>
    start(
      program,
      Object.entries(flags).map(([name, value]) => `--${name}=${value}`),
      { env, cwd: folder },
    );

  const port = await freePort();
  const etcdUrl = `http://${LOOPBACK}:${await freePort()}`;
  const peerUrl = `http://${LOOPBACK}:${await freePort()}`;
  const adminToken = randomBytes(24).toString("hex");
  const certificate = join(folder, "certificates/apiserver.crt");
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const signingKey = file("signing.key", privateKey.export({ type: "pkcs1", format: "pem" }).toString());

  let apiServer: Started | undefined;
  let controllers: Started | undefined;
  const etcd = serve("etcd", {
    "data-dir": join(folder, "etcd"),
    "listen-client-urls": etcdUrl,
    "advertise-client-urls": etcdUrl,
    "listen-peer-urls": peerUrl,
    "initial-advertise-peer-urls": peerUrl,
    "initial-cluster": `default=${peerUrl}`,
    "unsafe-no-fsync": true,
  });
  const address = { port, certificate, adminToken };
  const isAnswered = (path: string) => kubeClients(folder, address).kubectl(["get", "--raw", path]);
  async function boot() {
    apiServer = serve("kube-apiserver", {
      "etcd-servers": etcdUrl,
      "bind-address": LOOPBACK,
      "advertise-address": LOOPBACK,
      "endpoint-reconciler-type": "none",
      "secure-port": port,
      "cert-dir": join(folder, "certificates"),
      "token-auth-file": file("tokens.csv", `${adminToken},admin,admin,system:masters\n`),
      "authorization-mode": "RBAC",
      "service-cluster-ip-range": "10.0.0.0/24",
      "service-account-issuer": `https://${LOOPBACK}:${port}`,
      "service-account-key-file": signingKey,
      "service-account-signing-key-file": signingKey,
    });
    await untilReady(apiServer, () => isAnswered("/readyz"));
    if (!controllerManager) return;
    controllers = serve("kube-controller-manager", {
      kubeconfig: kubeClients(folder, address).kubeconfig,
      "bind-address": LOOPBACK,
      "secure-port": 0,
      "leader-elect": false,
      "root-ca-file": certificate,
      "kube-api-qps": 200,
      "kube-api-burst": 200,
      controllers: CONTROLLERS.join(","),
    });
    await untilReady(controllers, () => isAnswered("/api/v1/namespaces/default/serviceaccounts/default"));
  }
  async function halt() {
    for (const server of [controllers, apiServer]) await server?.stop("SIGKILL");
  }
  async function stop() {
    await halt();
    await etcd.stop("SIGKILL");
    rmSync(folder, { recursive: true, force: true });
  }

  try {
    await untilReady(etcd, async () => (await fetch(`${etcdUrl}/health`)).ok);
    await boot();
  } catch (error) {
    await stop();
    throw error;
  }
  return { ...kubeClients(folder, address), address, boot, halt, stop };
}

async function untilReady(server: Started, check: () => Promise<unknown>) {
  let ended = false;
  const end = () => {
    ended = true;
  };
  server.exited.then(end, end);
  await eventually(() => ended || check(), 90_000, 250).catch(end);
  if (ended) throw new Error(`${server.child.spawnfile} did not start:\n${server.output().slice(-4000)}`);
}
