import { hashAt, lastTrim } from "../../engine/audit/entries.sql.ts";
import { noteGap } from "../../engine/audit/gaps.ts";
import { type Checkpoint, takeCheckpoint } from "../../engine/audit/seal.ts";
import type { Store } from "../../engine/db/store.ts";
import type { Context } from "../runtime/context.ts";

const BROKEN_KEPT = 20;

/** Signs the head of a store's audit chain, and keeps it outside the store. An earlier checkpoint that is gone from the chain stays, as evidence. */
export async function keepCheckpoint(context: Pick<Context, "engine" | "cluster">, store: Store): Promise<void> {
  const { engine, cluster } = context;
  const next = await takeCheckpoint(engine, store);
  const stored = await cluster.checkpoints.update(store.name, (current) => current);
  const kept = JSON.parse(stored ?? "[]") as Checkpoint[];
  await noteGap(engine, store, kept);
  const last = kept.at(-1);
  if (last?.hash === next.hash) return;
  const trimmedThrough = (await lastTrim(store.database)).through;
  const continued =
    last?.storeId === next.storeId &&
    (last.position <= trimmedThrough || (await hashAt(store.database, last.position)) === last.hash);
  const evidence = (continued ? kept.slice(0, -1) : kept).slice(0, BROKEN_KEPT);
  const position = last?.position;
  if (last && !continued)
    engine.log.warn({ store: store.name, position }, "the audit chain no longer has its last checkpoint");
  await cluster.checkpoints.update(store.name, (current) =>
    current === stored ? JSON.stringify([...evidence, next]) : current,
  );
}
