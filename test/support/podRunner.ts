import { once } from "node:events";
import { chmodSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { CoreV1Api, makeInformer, type V1Pod } from "@kubernetes/client-node";
import { startApiProxy } from "./apiProxy.ts";
import { loadKubeconfig } from "./controlPlane.ts";
import type { Image } from "./image.ts";
import type { KubeClients } from "./kubeClients.ts";
import { LocalPod } from "./localPod.ts";
import { freePort, scratchFolder } from "./processes.ts";

export type PodRunner = Awaited<ReturnType<typeof startPodRunner>>;

/**
 * Stands in for the scheduler and the kubelet: each Pod's command runs as a local process, with the Pod's variables,
 * volumes and ServiceAccount token. The security context and resource limits play no part. `images` are by tag, with a default.
 */
export async function startPodRunner(plane: KubeClients, images: Record<string, Image>) {
  const proxy = await startApiProxy(plane);
  const config = loadKubeconfig(plane.kubeconfig);
  const core = config.makeApiClient(CoreV1Api);
  const pods = makeInformer(config, "/api/v1/pods", () => core.listPodForAllNamespaces());
  const secrets = makeInformer(config, "/api/v1/secrets", () => core.listSecretForAllNamespaces());
  const configMaps = makeInformer(config, "/api/v1/configmaps", () => core.listConfigMapForAllNamespaces());
  const host = { plane, proxy, images, core, sources: { secrets, configMaps }, folder: scratchFolder("pods") };
  chmodSync(host.folder, 0o755);
  const local = new Map<string, LocalPod>();
  let stopped = false;

  async function end(pod: LocalPod) {
    pod.markDeleted();
    pod.ready = false;
    pod.ended = true;
    await pod.runs.at(-1)?.stop("SIGKILL");
  }

  function follow(pod: V1Pod) {
    const { uid, deletionTimestamp } = pod.metadata;
    if (!local.has(uid) && !stopped) {
      const started = new LocalPod(pod, host);
      local.set(uid, started);
      started.run().catch((error) => {
        if (!stopped && error.code !== 404) console.error(`The Pod ${started.name} could not be run: ${error.message}`);
        return end(started);
      });
    }
    if (deletionTimestamp) local.get(uid)?.markDeleted();
  }
  pods.on("add", follow);
  pods.on("update", follow);
  pods.on("delete", (pod) => local.get(pod.metadata.uid)?.markDeleted());
  for (const informer of [secrets, configMaps, pods]) {
    informer.on("error", () => setTimeout(() => stopped || informer.start(), 500).unref());
    await informer.start();
  }

  /** Every Pod that a component has had, oldest first. */
  const podsOf = (component: string) =>
    [...local.values()].filter((pod) => pod.labels["app.kubernetes.io/component"] === component);

  let connections = 0;
  const service = createServer((client) => {
    const ready = podsOf("api").filter((pod) => pod.ready);
    if (ready.length === 0) return client.destroy();
    pipeline(client, connect(ready[connections++ % ready.length].ports.http, "127.0.0.1"), client, () => {});
  });
  const port = await freePort();
  await once(service.listen(port, "127.0.0.1"), "listening");

  return {
    podsOf,
    /** Every Pod reaches the API server through it. */
    proxy,
    /** Stands in for the API's Service. */
    apiUrl: `http://127.0.0.1:${port}`,
    logs: () => [...local.values()].map((pod) => `--- ${pod.name}\n${pod.log().slice(-3000)}`).join("\n"),
    async stop() {
      stopped = true;
      service.close();
      await Promise.all([...local.values()].map(end));
      for (const informer of [secrets, configMaps, pods]) await informer.stop();
      proxy.stop();
      rmSync(host.folder, { recursive: true, force: true });
    },
  };
}
