import { join } from "node:path";
import { KubernetesObjectApi, PatchStrategy } from "@kubernetes/client-node";
import { loadKubeconfig, startControlPlane } from "../../support/controlPlane.ts";
import { ROOT } from "../../support/processes.ts";
import { startSilentProxy } from "../../support/silentProxy.ts";
import type { Control, Owner } from "./control.ts";

/** A real kube-apiserver, which the operators reach through a proxy. */
export async function startKubernetes(owned: Owner, namespace: string) {
  const plane = owned(await startControlPlane());
  const proxy = owned(await startSilentProxy(plane.port));
  const { kubectl } = plane;
  await kubectl(["apply", "-f", "crds/"]);
  await kubectl(["create", "namespace", namespace]);
  await kubectl(["wait", "--for=condition=Established", "-f", "crds/"]);
  const api = KubernetesObjectApi.makeApiClient(loadKubeconfig(plane.kubeconfig));

  const control: Control = {
    elects: true,
    operator: { program: join(ROOT, "bin/lapse.js"), env: { KUBECONFIG: plane.kubeconfigFor({ port: proxy.port }) } },
    apply: (resource) => api.patch(resource, undefined, undefined, "chaos", true, PatchStrategy.ServerSideApply),
    status: async (kind, name) =>
      (await api.read({ apiVersion: "lapse.dev/v1", kind, metadata: { name, namespace } })).status,
    keyring: async () =>
      Buffer.from(await kubectl(["get", "secret/lapse-keyring", "-o=jsonpath={.data.keyring\\.json}"]), "base64"),
  };
  return { control, plane, proxy };
}
