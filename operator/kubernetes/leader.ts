import { setTimeout as sleep } from "node:timers/promises";
import type { KubeConfig } from "@kubernetes/client-node";
import type { Logger } from "pino";
import { SECOND } from "../../engine/rules/duration.ts";
import type { Settings } from "../../engine/runtime/settings.ts";
import { LEASE_DURATION, type Lease, openLease } from "./lease.ts";

const RETRY_INTERVAL = 2 * SECOND;
// Counted from before a renewal is sent, while rivals count the whole duration from after they see it.
const TERM = LEASE_DURATION - 5 * SECOND;

/** Runs `lead` whenever this process holds the Lease, until `stopping` aborts. Terms never overlap. */
export async function leadWhileElected(
  config: KubeConfig,
  settings: Settings,
  log: Logger,
  stopping: AbortSignal,
  lead: (leading: AbortSignal) => Promise<void>,
): Promise<void> {
  const lease = openLease(config, settings.operator.namespace, `${settings.operator.name}-operator`);
  while (!stopping.aborted) {
    const claimedAt = performance.now();
    if (await tryClaim(lease, log)) {
      log.info("This operator now leads.");
      await serveTerm(lease, claimedAt, log, stopping, lead);
      log.info("This operator no longer leads.");
      await lease.release().catch((error) => log.warn({ cause: String(error) }, "The Lease was left to run out."));
    }
    await pause(stopping);
  }
}

async function serveTerm(
  lease: Lease,
  claimedAt: number,
  log: Logger,
  stopping: AbortSignal,
  lead: (leading: AbortSignal) => Promise<void>,
): Promise<void> {
  const term = new AbortController();
  const leading = AbortSignal.any([term.signal, stopping]);
  const end = (): void => term.abort(new Error("This operator no longer leads."));
  const endAfter = (renewedAt: number): NodeJS.Timeout => setTimeout(end, renewedAt + TERM - performance.now());
  let expiry = endAfter(claimedAt);

  async function keepRenewing(): Promise<void> {
    for (await pause(leading); !leading.aborted; await pause(leading)) {
      const renewedAt = performance.now();
      const held = await tryClaim(lease, log);
      if (held === false) end();
      if (held) {
        clearTimeout(expiry);
        expiry = endAfter(renewedAt);
      }
    }
  }

  const renewing = keepRenewing();
  try {
    if (!leading.aborted) await lead(leading);
  } catch (error) {
    if (!leading.aborted) log.error({ cause: String(error) }, "Leading failed. The Lease is given up.");
  }
  end();
  await renewing;
  clearTimeout(expiry);
}

/** Undefined if the API server did not say. */
async function tryClaim(lease: Lease, log: Logger): Promise<boolean | undefined> {
  try {
    return await lease.claim();
  } catch (error) {
    log.warn({ cause: String(error) }, "The Lease could not be reached.");
    return undefined;
  }
}

function pause(signal: AbortSignal): Promise<void> {
  return sleep(RETRY_INTERVAL, undefined, { signal }).catch(() => {});
}
