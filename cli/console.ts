import { followViews } from "../console/latest.ts";
import type { Question } from "../console/pages/lookUp.ts";
import { createConsole } from "../console/server.ts";
import type { Checkpoint } from "../engine/audit/seal.ts";
import type { Snapshot, Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import { type Destroyed, explain, notFoundInWords, type Present } from "../engine/reports/explain.ts";
import type { ViewOptions } from "../engine/reports/views/views.ts";
import { splitKey } from "../engine/rules/resource.ts";
import { asText, fateOf } from "./commands/explain.ts";
import { listen, untilAborted } from "./serving.ts";

export interface ConsoleSettings extends ViewOptions {
  port: number;
  token: string;
  checkpointsOf(store: Store): Promise<Checkpoint[]>;
  banner?: string;
}

/** Serves the console until `stopping` aborts. `onReady` gets its origin once there is something to show. */
export async function serveConsole(
  engine: Engine,
  settings: ConsoleSettings,
  stopping: AbortSignal,
  onReady: (origin: string) => void,
): Promise<void> {
  const finished = new AbortController();
  const latest = followViews(engine, settings, settings.checkpointsOf, AbortSignal.any([stopping, finished.signal]));
  const app = await createConsole({
    ...settings,
    views: latest.get,
    lookUp: (question) => lookUp(engine, question, settings.showHolds),
  });
  try {
    const origin = await listen(app, "127.0.0.1", settings.port);
    const slow = setTimeout(() => console.error("Still reading the stores."), 3000);
    const first = await latest.get().catch(() => undefined);
    clearTimeout(slow);
    if (first) onReady(origin);
    await untilAborted(stopping);
  } finally {
    finished.abort();
    await Promise.all([app.close(), latest.stopped]);
  }
}

async function lookUp(engine: Engine, { id, policy }: Question, showHolds: boolean): Promise<string[][]> {
  const only = policy === "" ? undefined : splitKey(policy);
  const read = async (store: Store): Promise<Snapshot[]> =>
    only ? [await store.snapshot(only.namespace)] : store.snapshots();
  const snapshots = (await Array.fromAsync(engine.stores.values(), read)).flat();
  const found = (await Array.fromAsync(snapshots, (snapshot) => explain(engine, snapshot, id, only?.name))).flat();
  return found.length === 0 ? [notFoundInWords(snapshots)] : found.map(showHolds ? asText : withoutReasons);
}

/** Every overdue record gets the same answer. To say why one is kept, or went, would tell whom a hold or an erasure names. */
function withoutReasons(record: Present | Destroyed): string[] {
  const [, ...rule] = asText(record);
  const hint = "Only a console started with `--show-holds` says why.";
  if ("at" in record) return [`${fateOf(record)} at ${record.at}.`, ...rule];
  if (record.state !== "live") return [`Still here, past its deadline. ${hint}`, ...rule];
  return [`Still here. ${record.hideAt ? `Its deadline is ${record.hideAt}.` : "It has no deadline."}`, ...rule];
}
