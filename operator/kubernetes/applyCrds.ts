import { ApiextensionsV1Api, type KubeConfig, PatchStrategy, setHeaderOptions } from "@kubernetes/client-node";
import type { KindApi } from "../runtime/api.ts";
import { connect } from "./client.ts";
import { crdName, crdOf } from "./crds.ts";

/** Installs or upgrades a kind's CRD, and says what it did. */
export async function applyCrd(config: KubeConfig, kind: KindApi): Promise<string> {
  const api = new ApiextensionsV1Api(connect(config));
  const name = crdName(kind);
  await api.patchCustomResourceDefinition(
    // Under Helm's name, or its next install would stop at a conflict over the same fields.
    { name, body: crdOf(kind), fieldManager: "helm", force: true },
    setHeaderOptions("Content-Type", PatchStrategy.ServerSideApply),
  );
  return `${name} is up to date.`;
}
