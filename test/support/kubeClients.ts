import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { ROOT } from "./processes.ts";

export type KubeClients = ReturnType<typeof kubeClients>;

export interface ApiAddress {
  port: number;
  certificate: string;
  adminToken: string;
}

/** kubectl, Helm and kubeconfigs for an API server on loopback. They see no configuration but what is in `folder`. */
export function kubeClients(folder: string, { port, certificate, adminToken }: ApiAddress) {
  /** Writes a kubeconfig for another identity, or for a proxy's port, and returns its path. */
  const kubeconfigFor = (access: { token?: string; port?: number }, into = folder) => {
    const cluster = {
      server: `https://127.0.0.1:${access.port ?? port}`,
      "certificate-authority-data": readFileSync(certificate, "base64"),
    };
    const content = stringify({
      apiVersion: "v1",
      kind: "Config",
      clusters: [{ name: "local", cluster }],
      users: [{ name: "local", user: { token: access.token ?? adminToken } }],
      contexts: [{ name: "local", context: { cluster: "local", user: "local" } }],
      "current-context": "local",
    });
    const path = join(into, `kubeconfig-${randomBytes(4).toString("hex")}`);
    writeFileSync(path, content);
    return path;
  };
  const kubeconfig = kubeconfigFor({});
  // These programs are done in a moment, and collecting garbage takes a third of it.
  const env = { PATH: process.env.PATH, HOME: folder, KUBECONFIG: kubeconfig, GOGC: "off", GOMEMLIMIT: "512MiB" };
  /** Resolves to stdout. A failure rejects with stderr. */
  const client = (program: string) => (args: string[], stdin?: string) =>
    new Promise<string>((resolve, reject) => {
      const child = execFile(program, args, { env, cwd: ROOT, maxBuffer: 2 ** 28 }, (error, stdout, stderr) =>
        error ? reject(new Error(`${program} ${args.join(" ")}: ${stderr || error.message}`)) : resolve(stdout),
      );
      // A program that fails early closes its input, and its exit code says why.
      child.stdin?.on("error", () => {}).end(stdin);
    });
  return { port, certificate, env, kubeconfig, kubeconfigFor, kubectl: client("kubectl"), helm: client("helm") };
}
