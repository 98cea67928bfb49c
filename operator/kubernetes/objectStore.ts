import type { CoreV1Api, V1ObjectMeta } from "@kubernetes/client-node";
import type { KeyValueStore } from "../runtime/cluster.ts";
import { retryOnConflict, unlessMissing } from "./client.ts";

/** Where a store is kept. Its objects have no owner and are no part of the Helm release, so they outlive both. */
export interface ObjectLocation {
  namespace: string;
  name: string;
  labels: Record<string, string>;
}

interface Stored {
  metadata?: V1ObjectMeta;
  data?: Record<string, string>;
}

interface Storage {
  read(): Promise<Stored>;
  create(body: Stored): Promise<unknown>;
  replace(body: Stored): Promise<unknown>;
  encoding: "base64" | "utf8";
}

/** One Secret, with a key for each entry, so that Pods can mount entries as files. */
export function secretStore(core: CoreV1Api, location: ObjectLocation): KeyValueStore {
  const { namespace, name } = location;
  return objectStore(location, {
    read: () => core.readNamespacedSecret({ namespace, name }),
    create: (body) => core.createNamespacedSecret({ namespace, body }),
    replace: (body) => core.replaceNamespacedSecret({ namespace, name, body }),
    encoding: "base64",
  });
}

/** As `secretStore`, in a ConfigMap. */
export function configMapStore(core: CoreV1Api, location: ObjectLocation): KeyValueStore {
  const { namespace, name } = location;
  return objectStore(location, {
    read: () => core.readNamespacedConfigMap({ namespace, name }),
    create: (body) => core.createNamespacedConfigMap({ namespace, body }),
    replace: (body) => core.replaceNamespacedConfigMap({ namespace, name, body }),
    encoding: "utf8",
  });
}

function objectStore(location: ObjectLocation, storage: Storage): KeyValueStore {
  const entriesOf = (stored: Stored | undefined): Map<string, string> =>
    new Map(
      Object.entries(stored?.data ?? {}).map(([key, text]) => [key, Buffer.from(text, storage.encoding).toString()]),
    );

  return {
    list: async () => entriesOf(await unlessMissing(storage.read())),
    update: (name, change) =>
      retryOnConflict(async () => {
        const stored = await unlessMissing(storage.read());
        const current = entriesOf(stored).get(name);
        const next = change(current);
        if (next === current) return next;
        const data = { ...stored?.data };
        if (next === undefined) delete data[name];
        else data[name] = Buffer.from(next).toString(storage.encoding);
        if (stored) await storage.replace({ ...stored, data });
        else await storage.create({ metadata: { name: location.name, labels: location.labels }, data });
        return next;
      }),
  };
}
