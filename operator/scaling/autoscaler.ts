import { AppsV1Api, CoreV1Api, type KubeConfig } from "@kubernetes/client-node";
import type { Logger } from "pino";
import type { StoreLoad } from "../../engine/expiry/forecast.ts";
import type { FleetSettings, Settings } from "../../engine/runtime/settings.ts";
import { connect, FIELD_MANAGER } from "../kubernetes/client.ts";
import { recordEvent } from "../kubernetes/events.ts";
import type { ClusterEvent } from "../runtime/cluster.ts";
import { planReplicas, type ScalingPlan } from "./plan.ts";

export interface FleetFigures {
  wanted: number;
  ready: number;
  capacity: number;
  databaseLimited: boolean;
}

export interface AutoscalerOptions {
  config: KubeConfig;
  settings: Settings;
  log: Logger;
  leading: AbortSignal;
  /** A fleet goes by the name of its Deployment. */
  report(fleet: string, figures: FleetFigures): void;
}

type Loads = ReadonlyMap<string, StoreLoad | undefined>;

/** Returns a function that plans and scales every fleet. One that fails is logged, and holds up no other. */
export function createAutoscaler(options: AutoscalerOptions): (loads: Loads) => Promise<void> {
  const { config, settings, log, leading, report } = options;
  const connection = connect(config, leading);
  const apps = new AppsV1Api(connection);
  const core = new CoreV1Api(connection);
  const { namespace, fleets, podStartup, scaleDownAfter } = settings.operator;
  const plans = new Map<string, ScalingPlan>();

  async function scale(fleet: FleetSettings, loads: Loads): Promise<void> {
    const name = fleet.deployment;
    const deployment = await apps.readNamespacedDeployment({ namespace, name });
    const replicas = deployment.spec?.replicas ?? 1;
    const ready = deployment.status?.readyReplicas ?? 0;
    const stores = Object.entries(settings.stores)
      .filter(([store]) => fleet.stores?.includes(store) ?? true)
      .map(([store, { maxBatches }]) => ({ name: store, maxBatches, load: loads.get(store) }));

    const previous = plans.get(name);
    const rules = { min: fleet.min, max: fleet.max, podStartup, scaleDownAfter, lagObjective: settings.lagObjective };
    const plan = planReplicas(rules, { now: performance.now(), replicas, ready, stores }, previous?.memory);
    plans.set(name, plan);
    const databaseLimited = plan.databaseLimit !== undefined;
    report(name, { wanted: plan.replicas, ready, capacity: plan.capacity, databaseLimited });

    const announce = (event: ClusterEvent): Promise<void> => {
      log.info({ fleet: name, reason: event.reason }, event.message);
      const subject = { apiVersion: "apps/v1", kind: "Deployment", namespace, name, uid: deployment.metadata?.uid };
      return recordEvent(core, log, subject, event);
    };
    // As with an HPA, a Deployment at zero has been stopped by a person, and stays so.
    if (fleet.autoscale && replicas > 0 && plan.replicas !== replicas) {
      const body = [{ op: "add", path: "/spec/replicas", value: plan.replicas }];
      await apps.patchNamespacedDeploymentScale({ namespace, name, body, fieldManager: FIELD_MANAGER });
      const reason = plan.replicas > replicas ? "ScaledUp" : "ScaledDown";
      await announce({ type: "Normal", reason, message: `From ${replicas} to ${plan.replicas}: ${plan.reason}.` });
    }
    if (databaseLimited && previous?.databaseLimit === undefined) {
      const message = `Stopped at ${plan.replicas}: ${plan.databaseLimit}.`;
      await announce({ type: "Warning", reason: "DatabaseLimited", message });
    }
  }

  return async (loads) => {
    const attempt = (fleet: FleetSettings): Promise<void> =>
      scale(fleet, loads).catch((error) => {
        if (!leading.aborted) log.warn({ fleet: fleet.deployment, cause: String(error) }, "Scaling failed.");
      });
    await Promise.all(fleets.map(attempt));
  };
}
