import { type KubeConfig, Watch } from "@kubernetes/client-node";
import type { Logger } from "pino";
import { SECOND } from "../../engine/rules/duration.ts";
import type { Resource } from "../../engine/rules/resource.ts";
import { delay } from "../../engine/runtime/loop.ts";
import { PERIODS } from "../../engine/runtime/periods.ts";
import { hasCode, KubernetesError, type Listing } from "./client.ts";

const GRACE = 3 * SECOND;
const LONGEST_PAUSE = 8 * SECOND;

export interface WatchTarget {
  path: string;
  list(): Promise<Listing<Resource>>;
  onChange(resource: Resource): void;
}

/** Lists, then follows changes until `signal` aborts. It resumes after a fault, and lists again after a 410. */
export async function keepWatching(
  config: KubeConfig,
  target: WatchTarget,
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  let position: string | undefined;
  let failures = 0;
  while (!signal.aborted) {
    try {
      if (position === undefined) {
        const listing = await target.list();
        for (const resource of listing.items) target.onChange(resource);
        position = listing.resourceVersion;
      }
      await watchOnce(config, target.path, position, signal, (type, resource) => {
        position = resource.metadata.resourceVersion;
        // A deleted resource arrives as it last was, which would not look like a change.
        if (type === "DELETED") resource.metadata.deletionTimestamp ??= new Date().toISOString();
        if (type !== "BOOKMARK") target.onChange(resource);
      });
      failures = 0;
    } catch (error) {
      if (signal.aborted) return;
      failures++;
      // 504 is the answer to a position from the future, as after a restore of etcd.
      if (hasCode(error, 410, 504)) position = undefined;
      else log.warn({ path: target.path, cause: String(error) }, "A watch failed, and will resume.");
    }
    await delay(Math.min(LONGEST_PAUSE, 100 * 2 ** failures), signal);
  }
}

async function watchOnce(
  config: KubeConfig,
  path: string,
  resourceVersion: string,
  signal: AbortSignal,
  onEvent: (type: string, resource: Resource) => void,
): Promise<void> {
  const ended = Promise.withResolvers<unknown>();
  const stop = (): void => ended.resolve(undefined);
  signal.addEventListener("abort", stop);
  const connecting = new Watch(config).watch(
    path,
    { resourceVersion, allowWatchBookmarks: true, timeoutSeconds: PERIODS.watch / SECOND },
    (type, object) => {
      if (type === "ERROR") ended.resolve(new KubernetesError(object.code, object.message));
      else if (!signal.aborted) onEvent(type, object);
    },
    (error) => ended.resolve(error?.statusCode ? new KubernetesError(error.statusCode, error.message) : error),
  );
  connecting.then((connection) => ended.promise.then(() => connection.abort()), ended.resolve);
  if (signal.aborted) stop();
  // The server ends a healthy watch in time, so one that outlasts that has gone silent.
  const overdue = setTimeout(() => ended.resolve(new Error("The watch has gone silent.")), PERIODS.watch + GRACE);
  const failure = await ended.promise;
  clearTimeout(overdue);
  signal.removeEventListener("abort", stop);
  if (failure) throw failure;
}
