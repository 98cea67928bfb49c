import { hostname } from "node:os";
import type { CoreV1Api, V1ObjectReference } from "@kubernetes/client-node";
import type { Logger } from "pino";
import type { ClusterEvent } from "../runtime/cluster.ts";
import { FIELD_MANAGER } from "./client.ts";

const LONGEST_MESSAGE = 1024;

/** Best effort: an Event is a courtesy, and a namespace that is being deleted accepts none. */
export async function recordEvent(
  core: CoreV1Api,
  log: Logger,
  involvedObject: V1ObjectReference & { namespace: string; name: string },
  event: ClusterEvent,
): Promise<void> {
  const now = new Date();
  try {
    await core.createNamespacedEvent({
      namespace: involvedObject.namespace,
      body: {
        metadata: { generateName: `${involvedObject.name.slice(0, 200).replace(/[.-]+$/, "")}-` },
        involvedObject,
        type: event.type,
        reason: event.reason,
        message: event.message.slice(0, LONGEST_MESSAGE).toWellFormed(),
        count: 1,
        firstTimestamp: now,
        lastTimestamp: now,
        source: { component: FIELD_MANAGER },
        reportingComponent: FIELD_MANAGER,
        reportingInstance: hostname(),
      },
    });
  } catch (error) {
    log.warn({ reason: event.reason, cause: String(error) }, "An Event was not recorded.");
  }
}
