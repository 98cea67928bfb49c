import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { CoordinationV1Api, type KubeConfig, type V1Lease, V1MicroTime } from "@kubernetes/client-node";
import type { Logger } from "pino";
import { SECOND } from "../../engine/rules/duration.ts";
import { delay } from "../../engine/runtime/loop.ts";
import { PERIODS, type Periods } from "../../engine/runtime/periods.ts";
import type { Settings } from "../../engine/runtime/settings.ts";
import { connect, hasCode, unlessMissing } from "./client.ts";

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
  // The term ends well before the Lease does, so that this leader has stopped before a rival can take over.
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

const REQUEST_TIMEOUT = 4 * SECOND;

interface Lease {
  /** Takes or renews the Lease. False if another holds it. */
  claim(): Promise<boolean>;
  /** Lets another take it at once. */
  release(): Promise<void>;
}

function openLease(config: KubeConfig, namespace: string, name: string, duration: number): Lease {
  const api = new CoordinationV1Api(connect(config, undefined, REQUEST_TIMEOUT));
  const identity = `${hostname()}_${randomBytes(6).toString("hex")}`;
  const read = (): Promise<V1Lease | undefined> => unlessMissing(api.readNamespacedLease({ namespace, name }));
  let seen: { lease: V1Lease; at: number } | undefined;

  // Clocks differ between nodes, so a Lease has run out when this process has seen it unchanged for its duration.
  function isAnothers(found: V1Lease | undefined): boolean {
    if (found && found.metadata?.resourceVersion !== seen?.lease.metadata?.resourceVersion) {
      seen = { lease: found, at: performance.now() };
    }
    // A Lease that was deleted still counts: its holder has yet to find out.
    const { holderIdentity, leaseDurationSeconds = 0 } = seen?.lease.spec ?? {};
    if (!seen || !holderIdentity || holderIdentity === identity) return false;
    return performance.now() - seen.at < leaseDurationSeconds * SECOND;
  }

  return {
    async claim(): Promise<boolean> {
      const found = await read();
      if (isAnothers(found)) return false;
      const held = found?.spec?.holderIdentity === identity;
      const spec = {
        holderIdentity: identity,
        leaseDurationSeconds: Math.ceil(duration / SECOND),
        acquireTime: new V1MicroTime((held && found.spec?.acquireTime) || Date.now()),
        renewTime: new V1MicroTime(),
        leaseTransitions: (found?.spec?.leaseTransitions ?? -1) + (held ? 0 : 1),
      };
      try {
        if (found) await api.replaceNamespacedLease({ namespace, name, body: { metadata: found.metadata, spec } });
        else await api.createNamespacedLease({ namespace, body: { metadata: { name }, spec } });
        return true;
      } catch (error) {
        if (hasCode(error, 409)) return false;
        throw error;
      }
    },
    async release(): Promise<void> {
      const found = await read();
      if (found?.spec?.holderIdentity !== identity) return;
      const spec = { leaseTransitions: found.spec.leaseTransitions };
      await api.replaceNamespacedLease({ namespace, name, body: { metadata: found.metadata, spec } });
    },
  };
}
