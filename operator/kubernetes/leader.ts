import type { KubeConfig } from "@kubernetes/client-node";
import type { Logger } from "pino";
import { delay } from "../../engine/runtime/loop.ts";
import type { Settings } from "../../engine/runtime/settings.ts";
import { PERIODS, type Periods } from "../runtime/periods.ts";
import { type Lease, openLease } from "./lease.ts";

type LeasePeriods = Pick<Periods, "lease" | "leaseRenewal">;

/** Runs `lead` whenever this process holds the Lease, until `stopping` aborts. Terms never overlap. */
export async function leadWhileElected(
  config: KubeConfig,
  settings: Settings,
  log: Logger,
  stopping: AbortSignal,
  lead: (leading: AbortSignal) => Promise<void>,
  periods: LeasePeriods = PERIODS,
): Promise<void> {
  const lease = openLease(config, settings.operator.namespace, `${settings.operator.name}-operator`, periods.lease);
  while (!stopping.aborted) {
    const claimedAt = performance.now();
    if (await tryClaim(lease, log)) {
      log.info("This operator now leads.");
      await serveTerm(lease, claimedAt, log, stopping, lead, periods);
      log.info("This operator no longer leads.");
      await lease.release().catch((error) => log.warn({ cause: String(error) }, "The Lease was left to run out."));
    }
    await delay(periods.leaseRenewal, stopping);
  }
}

async function serveTerm(
  lease: Lease,
  claimedAt: number,
  log: Logger,
  stopping: AbortSignal,
  lead: (leading: AbortSignal) => Promise<void>,
  periods: LeasePeriods,
): Promise<void> {
  // Counted from before a renewal is sent, while rivals count the whole duration from after they see it.
  const length = (periods.lease * 2) / 3;
  const term = new AbortController();
  const leading = AbortSignal.any([term.signal, stopping]);
  const end = (): void => term.abort(new Error("This operator no longer leads."));
  const endAfter = (renewedAt: number): NodeJS.Timeout => setTimeout(end, renewedAt + length - performance.now());
  let expiry = endAfter(claimedAt);

  async function keepRenewing(): Promise<void> {
    const pause = (): Promise<void> => delay(periods.leaseRenewal, leading);
    for (await pause(); !leading.aborted; await pause()) {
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
