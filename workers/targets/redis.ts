import { Valkey } from "iovalkey";
import type { PurgeFailure, PurgeTarget } from "../../engine/expiry/purgeTarget.ts";
import { SECOND } from "../../engine/rules/duration.ts";
import type { PurgeTargetSettings } from "../../engine/runtime/settings.ts";
import { copiesOf, failureOf } from "./copies.ts";

export function openRedisTarget(settings: NonNullable<PurgeTargetSettings["redis"]>): PurgeTarget {
  return {
    async purge(request, signal): Promise<PurgeFailure | undefined> {
      const copies = copiesOf(request, settings.keys);
      if (copies.length === 0) return undefined;
      const keys = copies.map(({ key }) => key);
      const causes = await unlink(settings.url, keys, signal).catch(
        (error) => new Map(keys.map((key) => [key, causeOf(error)])),
      );
      return failureOf(copies, causes);
    },
    close: async () => {},
  };
}

/** Each batch has a connection of its own, so that no command is queued, or sent again, after its attempt has ended. */
async function unlink(url: string, keys: string[], signal: AbortSignal): Promise<Map<string, string>> {
  signal.throwIfAborted();
  const server = new Valkey(url, {
    lazyConnect: true,
    // The default looks up IPv4 addresses alone.
    family: 0,
    enableOfflineQueue: false,
    enableReadyCheck: false,
    retryStrategy: () => null,
    connectTimeout: 5 * SECOND,
    commandTimeout: 15 * SECOND,
    disconnectTimeout: 0,
  });
  const broken = Promise.withResolvers<never>();
  const abort = (): void => broken.reject(signal.reason);
  server.on("error", broken.reject);
  signal.addEventListener("abort", abort);
  try {
    await Promise.race([broken.promise, server.connect()]);
    // A refused SELECT is only reported as an event, and leaves the connection on database 0.
    if (server.options.db) await Promise.race([broken.promise, server.select(server.options.db)]);
    signal.throwIfAborted();
    const pipeline = server.pipeline(keys.map((key) => ["unlink", key]));
    const replies = await Promise.race([broken.promise, pipeline.exec()]);
    const causes = new Map<string, string>();
    for (const [index, key] of keys.entries()) {
      const [error] = replies?.[index] ?? [new Error()];
      if (error) causes.set(key, causeOf(error));
    }
    return causes;
  } finally {
    signal.removeEventListener("abort", abort);
    server.disconnect();
  }
}

/** A reply's text can quote the key, so only its first word, the code, is kept. */
function causeOf({ name, code, message }: NodeJS.ErrnoException): string {
  if (name === "ReplyError") return `Redis ${message.split(" ")[0]}`;
  return `Redis ${typeof code === "string" ? code : "did not answer"}`;
}
