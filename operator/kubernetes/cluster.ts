import { ApiextensionsV1Api, CoreV1Api, CustomObjectsApi, type KubeConfig } from "@kubernetes/client-node";
import type { Logger } from "pino";
import { API_GROUP, API_VERSION, type Kind, type Resource } from "../../engine/rules/resource.ts";
import type { Settings } from "../../engine/runtime/settings.ts";
import type { Cluster } from "../runtime/cluster.ts";
import { KINDS, kindNamed } from "../runtime/kinds.ts";
import { connect, FIELD_MANAGER, hasCode, type Listing, listAll, unlessMissing } from "./client.ts";
import { crdName, missingFields } from "./crds.ts";
import { recordEvent } from "./events.ts";
import { configMapStore, type ObjectLocation, secretStore } from "./objectStore.ts";
import { ruleBackupStore } from "./ruleBackups.ts";
import { keepWatching } from "./watch.ts";

/** The cluster as one term of leadership sees it. Once `leading` aborts, every request fails unsent. */
export function kubernetesCluster(config: KubeConfig, settings: Settings, log: Logger, leading: AbortSignal): Cluster {
  const connection = connect(config, leading);
  const core = new CoreV1Api(connection);
  const objects = new CustomObjectsApi(connection);
  const extensions = new ApiextensionsV1Api(connection);

  const list = (kind: Kind, namespace?: string): Promise<Listing<Resource>> =>
    listAll((page) =>
      namespace === undefined
        ? objects.listClusterCustomObject({ ...collectionOf(kind), ...page })
        : objects.listNamespacedCustomObject({ ...collectionOf(kind), namespace, ...page }),
    );

  // With watchNamespaces, the operator has no rights in other namespaces, and treats them as empty.
  const { watchNamespaces } = settings.operator;
  const scopes = watchNamespaces.length > 0 ? watchNamespaces : [undefined];
  const isWatched = (namespace: string): boolean => scopes.some((scope) => (scope ?? namespace) === namespace);

  /** Deleting a namespace deletes the operator's Role there, so a 403 then means empty. Any other 403 may hide a hold. */
  async function unlessGone<T>(namespace: string | undefined, request: Promise<T>): Promise<T | undefined> {
    try {
      return await request;
    } catch (error) {
      if (!hasCode(error, 403) || !namespace || !watchNamespaces.includes(namespace)) throw error;
      const found = await unlessMissing(core.readNamespace({ name: namespace }));
      if (found && !found.metadata?.deletionTimestamp) throw error;
      return undefined;
    }
  }

  async function get(kind: Kind, namespace: string, name: string): Promise<Resource | undefined> {
    if (!isWatched(namespace)) return undefined;
    const request = objects.getNamespacedCustomObject({ ...collectionOf(kind), namespace, name });
    return unlessGone(namespace, unlessMissing(request));
  }

  return {
    async list(kind: Kind, namespace?: string): Promise<Resource[]> {
      const wanted = namespace === undefined ? scopes : [namespace].filter(isWatched);
      const read = (scope?: string): Promise<Listing<Resource> | undefined> =>
        kindNamed(kind).isOptional ? unlessMissing(list(kind, scope)) : list(kind, scope);
      const listings = await Promise.all(wanted.map((scope) => unlessGone(scope, read(scope))));
      return listings.flatMap((listing) => listing?.items ?? []);
    },
    get,
    watch(kind, onChange, signal): void {
      for (const scope of scopes) {
        const path = `/apis/${API_VERSION}${scope ? `/namespaces/${scope}` : ""}/${kindNamed(kind).plural}`;
        const target = { path, list: () => list(kind, scope), onChange };
        void keepWatching(config, target, log, AbortSignal.any([signal, leading]));
      }
    },
    async writeStatus({ kind, metadata: { namespace, name, uid } }, status): Promise<void> {
      const body = [
        { op: "test", path: "/metadata/uid", value: uid },
        { op: "add", path: "/status", value: status },
      ];
      try {
        const target = { ...collectionOf(kind), namespace, name };
        await objects.patchNamespacedCustomObjectStatus({ ...target, body, fieldManager: FIELD_MANAGER });
      } catch (error) {
        // A replaced resource and an invalid status both give 422. Reading the resource tells them apart.
        if (!hasCode(error, 404, 422) || (await get(kind, namespace, name))?.metadata.uid === uid) throw error;
      }
    },
    async recordEvent({ kind, metadata: { namespace, name, uid } }, event): Promise<void> {
      // An Event names its object, and anyone who can view the namespace can read it.
      if (!kindNamed(kind).secretAs)
        await recordEvent(core, log, { apiVersion: API_VERSION, kind, namespace, name, uid }, event);
    },
    async missingCrdFields(): Promise<string[]> {
      const missing = KINDS.map(async (kind) =>
        missingFields(kind, await unlessMissing(extensions.readCustomResourceDefinition({ name: crdName(kind) }))),
      );
      return (await Promise.all(missing)).flat();
    },
    keyring: secretStore(core, { ...locationOf(settings, "keyring"), name: settings.keyring.secretName }),
    ruleBackups: ruleBackupStore(core, (name) => locationOf(settings, name)),
    checkpoints: configMapStore(core, locationOf(settings, "checkpoints")),
  };
}

function collectionOf(kind: Kind): { group: string; version: string; plural: string } {
  return { group: API_GROUP, version: "v1", plural: kindNamed(kind).plural };
}

// Not app.kubernetes.io/instance: Argo CD would take the objects for its own, and prune them.
function locationOf({ operator }: Settings, purpose: string): ObjectLocation {
  return {
    namespace: operator.namespace,
    name: `${operator.name}-${purpose}`,
    labels: { [`${API_GROUP}/installation`]: operator.name, [`${API_GROUP}/shelf`]: purpose },
  };
}
