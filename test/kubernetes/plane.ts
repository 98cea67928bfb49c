import { inject } from "vitest";
import type { Image } from "../support/image.ts";
import { prepareInstallation, SYSTEM, TENANT } from "../support/installation.ts";
import { type KubeClients, kubeClients } from "../support/kubeClients.ts";
import { eventually, scratchFolder } from "../support/processes.ts";

const BUILT_IN = ["default", "kube-system", "kube-public", "kube-node-lease"];

/** The run's control plane, cleared of what earlier files left in it. */
export async function emptyPlane(reusing: string[] = []): Promise<KubeClients> {
  const plane = kubeClients(scratchFolder("kube-clients"), inject("apiServer"));
  const remove = (kinds: string, ...flags: string[]) => plane.kubectl(["delete", kinds, "--wait=false", ...flags]);
  await Promise.all([
    remove("validatingadmissionpolicybindings,validatingadmissionpolicies", "--all"),
    remove("clusterrolebindings,clusterroles", "--selector=kubernetes.io/bootstrapping!=rbac-defaults"),
    remove("cronjobs,jobs,deployments,replicasets", "--all", "--all-namespaces"),
    remove("configmaps,secrets,leases,events", "--all", "--namespace=default"),
  ]);
  const listed = await plane.kubectl(["get", "namespaces", "-o", "jsonpath={.items[*].metadata.name}"]);
  const namespaces = listed.split(" ").filter((name) => !BUILT_IN.includes(name));
  const isGone = async (kind: string, ...names: string[]) => {
    // No one is left to end a Pod.
    await remove("pods", "--all", "--all-namespaces", "--force");
    return (await remove(kind, "--ignore-not-found", ...names)).match(/deleted/) === null;
  };
  // The admission policies take a moment to go.
  await eventually(() => isGone("customresourcedefinitions", "--all"), 60_000, 250);
  if (namespaces.length === 0) return plane;
  await eventually(() => remove("namespaces", "--ignore-not-found", ...namespaces));
  // A namespace takes seconds to go, so only those are waited for whose names will be used again.
  const reused = namespaces.filter((name) => reusing.includes(name));
  if (reused.length > 0) await eventually(() => isGone("namespaces", ...reused), 90_000, 400);
  return plane;
}

export async function emptyPlaneWithCrds(reusing: string[] = []): Promise<KubeClients> {
  const plane = await emptyPlane(reusing);
  await plane.kubectl(["apply", "--server-side", "--field-manager=helm", "-f", "crds"]);
  await eventually(() => plane.kubectl(["wait", "--for=condition=Established", "-f", "crds"]));
  return plane;
}

export async function builtImage(): Promise<Image> {
  const answer = await fetch(inject("imageUrl"));
  if (!answer.ok) throw new Error(`The image could not be built: ${await answer.text()}`);
  return answer.json();
}

/** Ready for the chart to be installed, with Pods that run the image's files. */
export async function prepare(values: object, images = {}) {
  return prepareInstallation(await emptyPlane([SYSTEM, TENANT]), inject("postgresUrl"), values, {
    default: await builtImage(),
    ...images,
  });
}
