import type { FastifyInstance } from "fastify";
import type { Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import { Refusal } from "../engine/rules/refusal.ts";
import { serveHealth } from "../engine/runtime/health.ts";
import { causeOf } from "../engine/runtime/log.ts";
import { runLoop } from "../engine/runtime/loop.ts";

/** Below a Pod's usual grace period. What is cut short is in a transaction, and rolls back. */
const SHUTDOWN_MILLISECONDS = 20_000;

function giveUp(): never {
  console.error(`The shutdown did not finish, and waited on: ${process.getActiveResourcesInfo().join(", ")}.`);
  process.exit(1);
}

/** Aborts on SIGINT or SIGTERM. A second one, or a shutdown that hangs, ends the process. */
export function stopSignal(stopping = new AbortController()): AbortSignal {
  const stop = (): void => {
    if (stopping.signal.aborted) process.exit(1);
    stopping.abort();
    setTimeout(giveUp, SHUTDOWN_MILLISECONDS).unref();
  };
  process.on("SIGINT", stop).on("SIGTERM", stop);
  return stopping.signal;
}

/** Listens, and says how to get round a port that is taken. Returns the origin. */
export function listen(app: FastifyInstance, host: string, port: number): Promise<string> {
  return app.listen({ host, port }).catch((error) => {
    throw error.code === "EADDRINUSE"
      ? new Refusal("invalid", `Port ${port} is in use. Choose another with --port.`)
      : error;
  });
}

export function untilAborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) =>
    signal.aborted ? resolve() : signal.addEventListener("abort", () => resolve(), { once: true }),
  );
}

/**
 * Runs a long-lived role with its telemetry and health endpoints. It is ready once it has a keyring and one of `stores`
 * has its schema, and stays so: a database's outage is no reason to take every replica out of service.
 */
export async function serve(
  role: string,
  engine: Engine,
  stores: readonly Store[],
  run: (stopping: AbortSignal) => Promise<void>,
): Promise<void> {
  const stopping = stopSignal(engine.shutdown);
  const { startTelemetry } = await import("../engine/runtime/telemetry.ts");
  const telemetry = startTelemetry(`lapse-${role}`, engine.settings.telemetry, engine.metrics);
  let waitingFor = stores.length > 0 ? "starting" : undefined;
  const becomeReady = async (): Promise<void> => {
    if (waitingFor === undefined) return;
    try {
      await Promise.any(stores.map((store) => store.requireSchema()));
      engine.keyring();
      waitingFor = undefined;
    } catch (error) {
      waitingFor = causeOf(error);
    }
  };
  const health = await serveHealth(engine.settings.health, telemetry.serveMetrics, () =>
    stopping.aborted ? "stopping" : waitingFor,
  );
  engine.log.info({ role }, "started");
  try {
    await Promise.all([
      run(stopping),
      runLoop({ name: "readiness", every: 250, runOnce: becomeReady }, engine, stopping),
    ]);
  } finally {
    health.close().closeAllConnections();
    await telemetry.stop();
  }
}
