import { writeFileSync } from "node:fs";
import { KubernetesObjectApi, PatchStrategy } from "@kubernetes/client-node";
import { applyCrd } from "../../../operator/kubernetes/applyCrds.ts";
import { KINDS } from "../../../operator/runtime/kinds.ts";
import { startApiProxy } from "../../support/apiProxy.ts";
import { loadKubeconfig, startControlPlane } from "../../support/controlPlane.ts";
import { startProxy } from "../proxy.ts";
import type { Control, Declared, Owner } from "./control.ts";

function hasTakenEffect({ kind, spec }: Declared, { conditions, effectiveAt }) {
  if (kind === "ErasureRequest") return effectiveAt !== undefined;
  const [type, reason] =
    kind === "RetentionPolicy" ? ["Ready", "InForce"] : ["Active", spec.release ? "Released" : "Active"];
  return conditions.some((condition) => condition.type === type && condition.reason === reason);
}

/** A control plane, which the operators reach through a proxy for each kind of fault. It believes only a resource's status. */
export async function startKubernetes(owned: Owner, namespaces: string[]) {
  const plane = owned(await startControlPlane());
  const requests = owned(await startApiProxy(plane));
  const proxy = owned(await startProxy(requests.port));
  const config = loadKubeconfig(plane.kubeconfig);
  for (const kind of KINDS) await applyCrd(config, kind);
  await plane.kubectl(["wait", "--for=condition=Established", "-f", "crds/"]);
  const api = KubernetesObjectApi.makeApiClient(config);
  for (const name of namespaces) await api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name } });

  const control: Control = {
    role: "operator",
    args: [],
    env: { KUBECONFIG: plane.kubeconfigFor({ port: proxy.port }) },
    apply: (resource) => api.patch(resource, undefined, undefined, "chaos", true, PatchStrategy.ServerSideApply),
    remove: (resource) =>
      api.delete(resource).catch((error) => (error.code === 404 ? undefined : Promise.reject(error))),
    async effectiveAt(resource) {
      const { metadata, status } = await api.read(resource);
      if (status?.observedGeneration !== metadata.generation || !hasTakenEffect(resource, status))
        throw new Error(JSON.stringify(status));
      return status.effectiveAt && !resource.spec.release ? Date.parse(status.effectiveAt) : Date.now();
    },
    // As the kubelet would.
    async mountKeyring(file) {
      const metadata = { name: "lapse-keyring", namespace: "default" };
      const { data } = await api.read({ apiVersion: "v1", kind: "Secret", metadata });
      writeFileSync(file, Buffer.from(data["keyring.json"], "base64"));
    },
  };
  return { control, plane: { ...plane, intercept: requests.intercept }, proxy };
}
