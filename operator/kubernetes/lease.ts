import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { CoordinationV1Api, type KubeConfig, type V1Lease, V1MicroTime } from "@kubernetes/client-node";
import { SECOND } from "../../engine/rules/duration.ts";
import { connect, hasCode, unlessMissing } from "./client.ts";

const REQUEST_TIMEOUT = 4 * SECOND;

export interface Lease {
  /** Takes or renews the Lease. False if another holds it. */
  claim(): Promise<boolean>;
  /** Lets another take it at once. */
  release(): Promise<void>;
}

export function openLease(config: KubeConfig, namespace: string, name: string, duration: number): Lease {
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
