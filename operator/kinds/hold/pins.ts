import { missingPins } from "../../../engine/holds/pins.ts";
import { keyOf } from "../../../engine/rules/resource.ts";
import type { Context } from "../../runtime/context.ts";
import { holdApi } from "./api.ts";

/** Reconciles those of a namespace's holds whose people have more to be pinned by. */
export async function renewPins(context: Context, namespace: string): Promise<void> {
  const { engine, health } = context;
  const { results } = await health.inEach(health.storesOf(namespace), (store) => store.snapshot(namespace));
  const snapshots = [...results.values()];
  const holds = [
    ...new Map(snapshots.flatMap(({ rules }) => rules.holds.holds).map((hold) => [hold.name, hold])).values(),
  ];
  // If the look-up fails, each hold's own reconcile says so, and stops the namespace.
  const missing = await missingPins(
    engine,
    snapshots,
    holds.map(({ scope }) => scope),
  ).catch(() => undefined);
  const behind = holds.filter(({ scope }, index) => scope.accounts.length > 0 && missing?.[index]?.length !== 0);
  await Promise.all(behind.map(({ name }) => context.of(holdApi).queue.addFirst(keyOf({ namespace, name }))));
}
