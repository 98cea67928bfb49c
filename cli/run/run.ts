import { existsSync } from "node:fs";
import { diagnose } from "../../engine/reports/diagnosis/diagnose.ts";
import { problemGauges } from "../../engine/reports/diagnosis/gauges.ts";
import { readKnown } from "../../engine/reports/diagnosis/read.ts";
import { noteBadFiles } from "../../engine/reports/filed.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import type { Resource } from "../../engine/rules/resource.ts";
import type { Logger } from "../../engine/runtime/log.ts";
import { formatProblem } from "../../engine/runtime/yamlFile.ts";
import { Instance } from "../../operator/folder/instance.ts";
import { storesAt } from "../../operator/folder/keyValueStores.ts";
import { LocalCluster } from "../../operator/folder/localCluster.ts";
import { ManifestFolder } from "../../operator/folder/manifestFolder.ts";
import type { ClusterEvent } from "../../operator/runtime/cluster.ts";
import { reportGauges } from "../../operator/stores/gauges.ts";
import { type InstallationOptions, withEngine } from "../installation.ts";
import type { OutputOptions } from "../output.ts";
import { stopSignal } from "../serving.ts";
import { type Ending, runOnce } from "./once.ts";
import { setUpStores } from "./setUp.ts";

export interface RunOptions extends InstallationOptions, OutputOptions {
  filename: string;
  namespace: string;
  port?: number;
  once?: boolean;
  maxDuration?: number;
  metricsFile?: string;
}

/** Operator, worker and sweep in one process, following a folder of manifests. */
export async function run(options: RunOptions): Promise<void> {
  if (options.maxDuration !== undefined && !options.once)
    throw new Refusal("invalid", "--max-duration limits one run. Add --once, or leave it out.");
  if (options.metricsFile !== undefined && !options.once)
    throw new Refusal("invalid", "--metrics-file is for one run. Add --once, or scrape /metrics.");
  const ending: Ending = { isGood: false, problems: [], reports: [] };
  try {
    await follow(await readFolder(options, ending), options, ending);
  } finally {
    const { isGood, problems, reports } = ending;
    if (options.metricsFile !== undefined) {
      const { writeMetricsFile } = await import("./metricsFile.ts");
      await writeMetricsFile(options.metricsFile, isGood, [
        ...problemGauges(problems),
        ...reports.flatMap(reportGauges),
      ]);
    }
  }
}

function follow(folder: ManifestFolder, options: RunOptions, ending: Ending): Promise<void> {
  return withEngine(options, async (engine) => {
    // Cron mails whatever is printed, and the summary says all that went well.
    if (options.once && engine.log.level === "info") engine.log.level = "warn";
    const { home, ...stores } = await setUpStores(engine).catch(async (error) => {
      if (options.metricsFile !== undefined) ending.problems = diagnose(await readKnown(engine));
      throw error;
    });
    const cluster = new LocalCluster(storesAt(engine, home), (resource, event) =>
      options.once ? undefined : logEvent(engine.log, resource, event),
    );
    const instance = new Instance(engine, folder, cluster);
    const finished = new AbortController();
    const signal = AbortSignal.any([stopSignal(engine.shutdown), finished.signal]);
    const parts = [
      instance.run(signal, { ...stores, isBrief: options.once }),
      options.once
        ? runOnce(engine, instance, cluster, options, signal).then((result) => Object.assign(ending, result))
        : import("./service.ts").then(({ runService }) => runService(engine, instance, options.port, signal)),
    ].map((part) => part.finally(() => finished.abort()));
    for (const part of await Promise.allSettled(parts)) if (part.status === "rejected") throw part.reason;
  });
}

async function readFolder(options: RunOptions, ending: Ending): Promise<ManifestFolder> {
  const { filename, namespace } = options;
  if (!existsSync(filename))
    throw new Refusal("invalid", `There is no folder or file at ${filename}. Pass -f the one with your manifests.`);
  const folder = new ManifestFolder(filename, namespace);
  // Starting without a hold that could not be read might destroy what it covers.
  const badFiles = (folder.read() ?? []).map(formatProblem);
  if (badFiles.length > 0) {
    ending.problems = diagnose({ now: Date.now(), lagObjective: 0, stores: [], badFiles });
    // The file's error matters more than any from a store.
    await withEngine(options, ({ stores }) =>
      Promise.allSettled(stores.values().map((store) => noteBadFiles(store, badFiles))),
    ).catch(() => undefined);
    throw new Refusal("invalid", badFiles.join("\n"));
  }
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
