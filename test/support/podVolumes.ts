import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { V1ConfigMap, V1EnvVar, V1Pod, V1Secret, V1VolumeProjection } from "@kubernetes/client-node";

export interface Sources {
  secrets: { get(name: string, namespace?: string): V1Secret | undefined };
  configMaps: { get(name: string, namespace?: string): V1ConfigMap | undefined };
}

const decode = (base64: string) => Buffer.from(base64, "base64").toString();

/** A Pod's Secrets and ConfigMaps, as variables and as files under `folder`. A missing one throws, unless optional. */
export function podVolumes(pod: V1Pod, sources: Sources, folder: string) {
  const { namespace } = pod.metadata;
  const mounts = pod.spec.containers[0].volumeMounts
    .map((mount) => ({ ...mount, volume: pod.spec.volumes.find(({ name }) => name === mount.name) }))
    .filter(({ volume }) => !volume.emptyDir);

  /** There is no mount namespace, so paths under a mount point are rewritten wherever the Pod names them. */
  const relocate = (text: string) =>
    mounts.reduce((result, { name, mountPath }) => result.replaceAll(mountPath, join(folder, name)), text);

  function filesOf({ secret, configMap }: V1VolumeProjection): [string, string][] {
    const source = secret ?? configMap;
    if (!source) return [];
    const object = (secret ? sources.secrets : sources.configMaps).get(source.name, namespace);
    if (!object && !source.optional) throw new Error(`${source.name} does not exist.`);
    const data = object?.data ?? {};
    const items = source.items ?? Object.keys(data).map((key) => ({ key, path: key }));
    return items.map(({ key, path }) => [path, secret ? decode(data[key]) : relocate(data[key])]);
  }

  return {
    hasToken: mounts.some(({ volume }) => volume.projected?.sources.some((source) => source.serviceAccountToken)),
    valueOf({ value, valueFrom }: V1EnvVar): string {
      if (!valueFrom) return relocate(value ?? "");
      const { name, key } = valueFrom.secretKeyRef;
      const stored = sources.secrets.get(name, namespace)?.data?.[key];
      if (stored === undefined) throw new Error(`The Secret ${name} has no ${key}.`);
      return decode(stored);
    },
    sync() {
      for (const { name, volume } of mounts) {
        const secret = volume.secret && { ...volume.secret, name: volume.secret.secretName };
        const files = new Map(
          (volume.projected?.sources ?? [{ secret, configMap: volume.configMap }]).flatMap(filesOf),
        );
        mkdirSync(join(folder, name), { recursive: true });
        for (const file of readdirSync(join(folder, name))) if (!files.has(file)) rmSync(join(folder, name, file));
        for (const [file, text] of files) {
          const path = join(folder, name, file);
          if (existsSync(path) && readFileSync(path, "utf8") === text) continue;
          writeFileSync(join(folder, "next"), text);
          renameSync(join(folder, "next"), path);
        }
      }
    },
  };
}
