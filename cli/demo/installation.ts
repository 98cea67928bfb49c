import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Condition } from "../../engine/rules/status.ts";
import { createLog } from "../../engine/runtime/log.ts";
import { settingsSchema } from "../../engine/runtime/settings.ts";
import type { Applied } from "../../operator/folder/localCluster.ts";
import { EMBEDDED_URL, type Local, openLocal, runLocal } from "../local.ts";
import { stopSignal } from "../serving.ts";
import { temporaryFolder } from "../temporaryFolder.ts";

/** Runs `play` on a whole installation in memory, and leaves nothing behind. */
export async function withDemo(play: (local: Local, signal: AbortSignal) => Promise<void>): Promise<void> {
  console.log("Starting Lapse on an embedded Postgres...\n");
  const folder = temporaryFolder("demo");
  const settings = settingsSchema.parse({
    stores: { default: { url: EMBEDDED_URL } },
    keys: { colocate: true },
    keyring: { file: join(folder, "keyring.json") },
    auth: { secret: randomBytes(32).toString("hex") },
  });
  const finished = new AbortController();
  const signal = AbortSignal.any([stopSignal(), finished.signal]);
  const local = await openLocal({ settings, folder, log: createLog("warn"), onEvent: () => undefined });
  try {
    await runLocal(local, signal, () => play(local, signal).finally(() => finished.abort()));
  } finally {
    await local.close();
  }
}

/** Applies a resource, and waits until one of its conditions has this reason. */
export async function applyAndWait(
  { cluster }: Local,
  resource: Omit<Applied, "annotations">,
  reason: string,
  signal: AbortSignal,
): Promise<Condition> {
  cluster.apply({ ...resource, annotations: {} });
  for (;;) {
    const { metadata, status } = (await cluster.get(resource.kind, resource.namespace, resource.name)) ?? {};
    const found = status?.conditions?.find(
      (condition) => condition.reason === reason && condition.observedGeneration === metadata?.generation,
    );
    if (found) return found;
    await sleep(20, undefined, { signal });
  }
}
