import { randomBytes, randomUUID } from "node:crypto";
import { CustomObjectsApi } from "@kubernetes/client-node";
import { stringify } from "yaml";
import { signToken } from "../../api/auth.ts";
import { connect } from "../../operator/kubernetes/client.ts";
import { KINDS } from "../../operator/runtime/kinds.ts";
import { loadKubeconfig } from "./controlPlane.ts";
import type { Image } from "./image.ts";
import type { KubeClients } from "./kubeClients.ts";
import type { LocalPod } from "./localPod.ts";
import { startPodRunner } from "./podRunner.ts";
import { createDatabase } from "./postgres.ts";
import { eventually } from "./processes.ts";

export const SYSTEM = "lapse-system";
export const TENANT = "chat";

export type Installation = Awaited<ReturnType<typeof prepareInstallation>>;

/** Gives a control plane a Pod runner, and the namespaces, databases and Secrets that the chart expects to find. */
export async function prepareInstallation(
  plane: KubeClients,
  postgresUrl: string,
  baseValues: object,
  images: Record<string, Image>,
) {
  const runner = await startPodRunner(plane, images);
  const secrets = {
    default: await createDatabase(postgresUrl),
    second: await createDatabase(postgresUrl),
    keys: await createDatabase(postgresUrl),
    auth: randomBytes(32).toString("hex"),
  };
  const values = {
    stores: { default: { urlSecret: { name: "given", key: "default" } } },
    keys: { urlSecret: { name: "given", key: "keys" } },
    auth: { secret: { name: "given", key: "auth" } },
    api: { replicas: 1 },
    ...baseValues,
  };

  const apply = (...items: object[]) =>
    plane.kubectl(["apply", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  const restricted = { "pod-security.kubernetes.io/enforce": "restricted" };
  await apply(
    { apiVersion: "v1", kind: "Namespace", metadata: { name: SYSTEM, labels: restricted } },
    { apiVersion: "v1", kind: "Namespace", metadata: { name: TENANT } },
    { apiVersion: "v1", kind: "Secret", metadata: { name: "given", namespace: SYSTEM }, stringData: secrets },
  );

  const objects = new CustomObjectsApi(connect(loadKubeconfig(plane.kubeconfig)));
  const running = (component: string) => runner.podsOf(component).filter((pod) => !pod.ended);
  const helm = (args: string[], stdin?: string) =>
    plane.helm([...args, "--namespace", SYSTEM, "--wait", "--timeout=150s"], stdin).catch((error) => {
      throw new Error(`${error.message}\n${runner.logs()}`);
    });
  const deployChart = (chart: string, ...flags: string[]) =>
    helm(["upgrade", "--install", "lapse", chart, "--values", "-", ...flags], stringify(values));
  const token = (account: string, service = account === "backend") =>
    signToken(secrets.auth, { namespace: TENANT, account, service });

  return {
    plane,
    runner,
    secrets,
    apply,
    helm,
    token,
    running,
    /** Installs or upgrades, and waits until every Pod is ready. `flags` are Helm's, such as `--set`. */
    deploy: (...flags: string[]) => deployChart("charts/lapse", ...flags),
    deployChart,
    /** `object` is as kubectl takes it. The rules are read without kubectl, since tests poll them. */
    async read(namespace: string, object: string) {
      const [type, name] = object.split("/");
      const { plural } = KINDS.find(({ shortName }) => shortName === type) ?? {};
      if (plural)
        return objects.getNamespacedCustomObject({ group: "lapse.dev", version: "v1", plural, namespace, name });
      return JSON.parse(await plane.kubectl(["-n", namespace, "get", object, "-o", "json"]));
    },
    leader: () =>
      eventually(async () => {
        for (const pod of running("operator")) if ((await gauge(pod, "lapse_leader").catch(() => 0)) === 1) return pod;
      }, 60_000),
    /** Calls the API. Like any client it tries again after a lost connection or a 503, under one Idempotency-Key. */
    async call(account: string, method: string, path: string, body?: object) {
      const headers = {
        authorization: `Bearer ${await token(account)}`,
        "idempotency-key": randomUUID(),
        ...(body && { "content-type": "application/json" }),
      };
      return eventually(async () => {
        const answer = await fetch(`${runner.apiUrl}/v1${path}`, { method, headers, body: JSON.stringify(body) });
        const text = await answer.text();
        if (answer.status === 503) throw new Error(text);
        return { status: answer.status, body: text && JSON.parse(text) };
      });
    },
    stop: runner.stop,
  };
}

/** The first series of a Pod's metrics whose line matches. */
export async function gauge(pod: LocalPod, series: string): Promise<number | undefined> {
  const text = await metricsOf(pod);
  const value = new RegExp(`^${series}(?:\\S*\\})? (\\S+)`, "m").exec(text)?.[1];
  return value === undefined ? undefined : Number(value);
}

export async function metricsOf(pod: LocalPod): Promise<string> {
  return (await fetch(`http://127.0.0.1:${pod.ports.metrics}/metrics`)).text();
}
