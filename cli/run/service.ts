import Fastify from "fastify";
import { createApi } from "../../api/server.ts";
import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { delay, runLoop } from "../../engine/runtime/loop.ts";
import { reading } from "../../engine/runtime/metrics.ts";
import { startTelemetry } from "../../engine/runtime/telemetry.ts";
import type { Instance } from "../../operator/folder/instance.ts";
import { runWorker } from "../../workers/worker.ts";
import { listen } from "../serving.ts";
import { sweepIfDue } from "./sweeps.ts";
import { POLL, whileAllowed } from "./whileAllowed.ts";

/** Serves, reaps and sweeps until `stopping` aborts. */
export async function runService(
  engine: Engine,
  instance: Instance,
  port: number | undefined,
  stopping: AbortSignal,
): Promise<void> {
  const { auth, api, blobs } = engine.settings;
  const hasApi = auth.issuers.length > 0 || auth.secret !== undefined;
  // Blobs in a local folder are served by `lapse dev` alone.
  const app = hasApi ? await createApi(blobs ? engine : { ...engine, blobs: undefined }) : Fastify();
  const telemetry = startTelemetry("lapse-run", engine.settings.telemetry, engine.metrics);
  engine.metrics.report(() => [reading("lapse_leader", {}, instance.role === "leader")], stopping);
  app.get("/healthz", async () => "ok\n");
  app.get("/readyz", (_request, reply) => {
    const reason = stopping.aborted ? "stopping" : instance.notReady();
    return reply.code(reason ? 503 : 200).send(`${reason ?? "ok"}\n`);
  });
  app.get("/metrics", (request, reply) => telemetry.serveMetrics(request.raw, reply.hijack().raw));
  try {
    engine.log.info({ role: "run", origin: await listen(app, api.host, port ?? api.port), api: hasApi }, "started");
    await Promise.all([...engine.stores.values()].map((store) => workOn(engine, instance, store, stopping)));
  } finally {
    await app.close();
    await telemetry.stop();
  }
}

/** Each store has a worker of its own, which rests while that store may lack one of this instance's rules. */
async function workOn(engine: Engine, instance: Instance, store: Store, stopping: AbortSignal): Promise<void> {
  async function work(engine: Engine, signal: AbortSignal): Promise<void> {
    const sweep = async (): Promise<void> => void (instance.leads(store) && (await sweepIfDue(engine, store, signal)));
    await Promise.all([
      runWorker(engine, [store], signal),
      // The worker gets a head start, or the sweep would report a first backlog as work that it had missed.
      delay(60_000, signal).then(() => runLoop({ name: "sweep", every: 60_000, runOnce: sweep }, engine, signal)),
    ]);
  }
  while (!stopping.aborted)
    await (instance.mayWork(store) ? whileAllowed(engine, instance, store, stopping, work) : delay(POLL, stopping));
}
