import { createHash, randomBytes } from "node:crypto";
import { gunzipSync, gzipSync } from "node:zlib";
import type { CoreV1Api, V1ConfigMap } from "@kubernetes/client-node";
import { API_GROUP } from "../../engine/rules/resource.ts";
import type { KeyValueStore } from "../runtime/cluster.ts";
import { listAll, retryOnConflict, unlessMissing } from "./client.ts";
import type { ObjectLocation } from "./objectStore.ts";

// A ConfigMap takes 1 MiB.
const CHUNK_BYTES = 768 * 1024;
const ENTRY_LABEL = `${API_GROUP}/entry`;

/**
 * Entries of any size, gzipped into ConfigMaps. An entry's head holds its first chunk and names the others.
 * Those are written first, under new names, so replacing the head switches from one whole value to the next.
 */
export function chunkedStore(core: CoreV1Api, location: ObjectLocation): KeyValueStore {
  const { namespace } = location;

  async function read(labels: Record<string, string>): Promise<Map<string, V1ConfigMap>> {
    const pairs = Object.entries(labels).map((label) => label.join("="));
    const labelSelector = pairs.join(",");
    const { items } = await listAll((page) => core.listNamespacedConfigMap({ namespace, labelSelector, ...page }));
    return new Map(items.map((object) => [object.metadata?.name ?? "", object]));
  }

  /** A list by label reads every ConfigMap in the namespace, so an entry in one piece is fetched by name. */
  async function readEntry(metadata: Omit<ObjectLocation, "namespace">): Promise<Map<string, V1ConfigMap>> {
    const head = await unlessMissing(core.readNamespacedConfigMap({ namespace, name: metadata.name }));
    if (head && head.data?.parts !== "[]") return read(metadata.labels);
    return new Map(head && [[metadata.name, head]]);
  }

  async function write(entry: string, text: string, head: V1ConfigMap): Promise<void> {
    const name = head.metadata?.name ?? "";
    const [first = "", ...rest] = split(gzipSync(text));
    const parts: string[] = [];
    for (const chunk of rest) {
      const metadata = { name: `${name}-${randomBytes(5).toString("hex")}`, labels: head.metadata?.labels };
      await core.createNamespacedConfigMap({ namespace, body: { metadata, binaryData: { chunk } } });
      parts.push(metadata.name);
    }
    const body = { ...head, data: { entry, parts: JSON.stringify(parts) }, binaryData: { chunk: first } };
    if (head.metadata?.resourceVersion) await core.replaceNamespacedConfigMap({ namespace, name, body });
    else await core.createNamespacedConfigMap({ namespace, body });
  }

  async function remove({ metadata }: V1ConfigMap): Promise<void> {
    const body = { preconditions: { resourceVersion: metadata?.resourceVersion } };
    await unlessMissing(core.deleteNamespacedConfigMap({ namespace, name: metadata?.name ?? "", body }));
  }

  return {
    async list(): Promise<Map<string, string>> {
      const objects = await read(location.labels);
      const entries = new Map<string, string>();
      for (const object of objects.values()) {
        if (object.data?.entry !== undefined) entries.set(object.data.entry, assemble(object, objects));
      }
      return entries;
    },
    update: (entry, change) =>
      retryOnConflict(async () => {
        const digest = createHash("sha256").update(entry).digest("hex").slice(0, 32);
        const metadata = { name: `${location.name}-${digest}`, labels: { ...location.labels, [ENTRY_LABEL]: digest } };
        const objects = await readEntry(metadata);
        const head = objects.get(metadata.name);
        const current = head && assemble(head, objects);
        const next = change(current);
        if (next === current) return next;
        if (next !== undefined) await write(entry, next, head ?? { metadata });
        else if (head) await remove(head);
        // Parts seen before the switch belong to the old value, or to a writer that has now lost its race.
        for (const object of objects.values()) if (object !== head) await remove(object);
        return next;
      }),
  };
}

function split(bytes: Buffer): string[] {
  return Array.from({ length: Math.ceil(bytes.length / CHUNK_BYTES) }, (_, index) =>
    bytes.toString("base64", index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES),
  );
}

/** A damaged entry reads as empty, which no entry is. Its own reader then fails, and a list still has the others. */
function assemble(head: V1ConfigMap, objects: Map<string, V1ConfigMap>): string {
  try {
    const parts: string[] = JSON.parse(head.data?.parts ?? "");
    const chunks = [head, ...parts.map((name) => objects.get(name))].map((object) => object?.binaryData?.chunk ?? "");
    return gunzipSync(Buffer.concat(chunks.map((chunk) => Buffer.from(chunk, "base64")))).toString();
  } catch {
    return "";
  }
}
