import type { Command } from "commander";
import type { Engine } from "../../engine/expiry/engine.ts";
import { type Reading, reading } from "../../engine/runtime/metrics.ts";
import type { FleetFigures } from "../../operator/scaling/autoscaler.ts";
import { type InstallationOptions, withEngine, withInstallationOptions } from "../installation.ts";
import { serve } from "../serving.ts";

export function addOperator(program: Command): void {
  withInstallationOptions(program.command("operator"))
    .description("Put the cluster's policies and holds in force, keep the keyring, and scale the workers")
    .action((options: InstallationOptions) =>
      withEngine(options, (engine) => serve("operator", engine, [], (stopping) => campaign(engine, stopping))),
    );
}

function fleetGauges(fleets: ReadonlyMap<string, FleetFigures>): Reading[] {
  return [...fleets].flatMap(([fleet, { wanted, ready, capacity, databaseLimited }]) => [
    reading("lapse_workers_wanted", { fleet }, wanted),
    reading("lapse_workers_ready", { fleet }, ready),
    reading("lapse_worker_capacity", { fleet }, capacity),
    reading("lapse_database_limited", { fleet }, databaseLimited),
  ]);
}

async function campaign(engine: Engine, stopping: AbortSignal): Promise<void> {
  const { loadKubeConfig } = await import("../kubeConfig.ts");
  const { createAutoscaler } = await import("../../operator/scaling/autoscaler.ts");
  const { kubernetesCluster } = await import("../../operator/kubernetes/cluster.ts");
  const { leadWhileElected } = await import("../../operator/kubernetes/leader.ts");
  const { startOperator } = await import("../../operator/operator.ts");
  const { settings, log, metrics } = engine;
  const config = loadKubeConfig();
  let term: AbortSignal | undefined;
  metrics.report(() => [reading("lapse_leader", {}, term?.aborted === false)], stopping);

  await leadWhileElected(config, settings, log, stopping, (leading) => {
    term = leading;
    const fleets = new Map<string, FleetFigures>();
    metrics.report(() => fleetGauges(fleets), leading);
    const onLoads = createAutoscaler({
      config,
      settings,
      log,
      leading,
      report: (fleet, figures) => fleets.set(fleet, figures),
    });
    const cluster = kubernetesCluster(config, settings, log, leading);
    return startOperator(engine, cluster, leading, { governor: "cluster", onLoads }).stopped;
  });
}
