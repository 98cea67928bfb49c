import { existsSync } from "node:fs";
import { Refusal } from "../../engine/rules/refusal.ts";
import type { Resource } from "../../engine/rules/resource.ts";
import type { Logger } from "../../engine/runtime/log.ts";
import { formatProblem } from "../../engine/runtime/yamlFile.ts";
import { Instance } from "../../operator/folder/instance.ts";
import { storesAt } from "../../operator/folder/keyValueStores.ts";
import { LocalCluster } from "../../operator/folder/localCluster.ts";
import { ManifestFolder } from "../../operator/folder/manifestFolder.ts";
import type { ClusterEvent } from "../../operator/runtime/cluster.ts";
import { type InstallationOptions, withEngine } from "../installation.ts";
import type { OutputOptions } from "../output.ts";
import { stopSignal } from "../serving.ts";
import { runOnce } from "./once.ts";
import { runService } from "./service.ts";
import { setUpStores } from "./setUp.ts";

export interface RunOptions extends InstallationOptions, OutputOptions {
  filename: string;
  namespace: string;
  port?: number;
  once?: boolean;
  maxDuration?: number;
}

/** Operator, worker and sweep in one process, following a folder of manifests. */
export async function run(options: RunOptions): Promise<void> {
  if (options.maxDuration !== undefined && !options.once)
    throw new Refusal("invalid", "--max-duration limits one run. Add --once, or leave it out.");
  const folder = readFolder(options);
  await withEngine(options, async (engine) => {
    // Cron mails whatever is printed, and the summary says all that went well.
    if (options.once && engine.log.level === "info") engine.log.level = "warn";
    const { home, ...stores } = await setUpStores(engine);
    const cluster = new LocalCluster(storesAt(engine, home), (resource, event) =>
      options.once ? undefined : logEvent(engine.log, resource, event),
    );
    const instance = new Instance(engine, folder, cluster);
    const finished = new AbortController();
    const signal = AbortSignal.any([stopSignal(), finished.signal]);
    const parts = [
      instance.run(signal, stores),
      options.once
        ? runOnce(engine, instance, cluster, options, signal)
        : runService(engine, instance, options.port, signal),
    ].map((part) => part.finally(() => finished.abort()));
    for (const part of await Promise.allSettled(parts)) if (part.status === "rejected") throw part.reason;
  });
}

function readFolder({ filename, namespace }: RunOptions): ManifestFolder {
  if (!existsSync(filename))
    throw new Refusal("invalid", `There is no folder or file at ${filename}. Pass -f the one with your manifests.`);
  const folder = new ManifestFolder(filename, namespace);
  // Starting without a hold that could not be read might destroy what it covers.
  const problems = folder.read() ?? [];
  if (problems.length > 0) throw new Refusal("invalid", problems.map(formatProblem).join("\n"));
  // More likely a volume that is not mounted than a wish to delete every policy.
  if (folder.manifests().length === 0)
    throw new Refusal("invalid", `${filename} has no manifest for Lapse. \`lapse suggest\` prints some to start from.`);
  return folder;
}

/** More people read logs than holds, so only a policy is named, and only its message is quoted. */
function logEvent(log: Logger, { kind, metadata }: Resource, { type, reason, message }: ClusterEvent): void {
  const level = type === "Warning" ? "warn" : "info";
  const { namespace, name } = metadata;
  if (kind === "RetentionPolicy") log[level]({ kind, namespace, name, reason }, message);
  else log[level]({ kind, namespace, reason }, "its state changed");
}
