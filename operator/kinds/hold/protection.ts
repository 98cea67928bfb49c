import type { Store } from "../../../engine/db/store.ts";
import type { Protection } from "../../../engine/expiry/reporting.ts";
import { hasTransactionsBefore, markTransactions } from "../../../engine/holds/holds.sql.ts";
import type { Scope } from "../../../engine/rules/hold.ts";
import { tryEach } from "../../../engine/runtime/loop.ts";
import { type Finding, met, unmet } from "../../runtime/conditions.ts";
import type { Context } from "../../runtime/context.ts";
import { holdApi } from "./api.ts";
import { renewPins } from "./pins.ts";
import type { OrphanedHold } from "./survey.ts";

/** By a hold's uid and generation: for each store, a transaction id. The hold is Protected once all older ones have ended. */
export type Marks = Map<string, Map<Store, string>>;

/** Updates the triggers that copy held rows, and sets each hold's Protected condition. */
export async function renewProtection(context: Context, marks: Marks, orphans: readonly OrphanedHold[]): Promise<void> {
  const { board } = context.of(holdApi);
  const held = [...board.allThatAre("Active").map(({ metadata }) => metadata), ...orphans];
  const waiting = new Set<string>();
  await tryEach(new Set(held.map((each) => each.namespace)), (namespace) =>
    protect(context, namespace, marks, waiting),
  );
  for (const id of marks.keys()) if (!waiting.has(id)) marks.delete(id);
}

/** Adds the holds that still need their marks to `waiting`. */
async function protect(context: Context, namespace: string, allMarks: Marks, waiting: Set<string>): Promise<void> {
  const { engine, health, leading } = context;
  const { board } = context.of(holdApi);
  leading.throwIfAborted();
  // A person may have been added since, or have a new identifier.
  await renewPins(context, namespace);
  // Read first: a hold that becomes Active later may be missing from the triggers' filters that are written next.
  const active = board.allThatAre("Active").filter(({ metadata }) => metadata.namespace === namespace);
  const { results, failures } = await health.inEach(health.storesOf(namespace), async (store) => {
    const tables: Protection[] = [];
    for (const { guest } of Object.values(engine.sources))
      tables.push(...((await guest?.protect(store, namespace)) ?? []));
    const { rules } = await store.snapshot(namespace);
    return { tables, scopes: new Map(rules.holds.holds.map(({ name, scope }) => [name, scope])) };
  });
  const stores = [...failures.keys()];
  if (stores.length > 0)
    return engine.log.warn({ tenant: namespace, stores }, "the copying of held rows was not renewed");
  // Holds that are placed together share a mark, so each store is asked once a round.
  const hasOlder = new Map<string, Promise<boolean>>();
  const fresh = new Map<Store, Promise<string>>();
  for (const resource of active) {
    const { name, uid, generation } = resource.metadata;
    const reached = [...results].map(([store, { tables, scopes }]) => ({
      store,
      tables: reachedBy(scopes.get(name), tables),
    }));
    const olderHaveEnded = async (): Promise<boolean> => {
      if (board.conditionOf(resource, "Protected")?.reason === "Protected") return true;
      const marks = once(allMarks, `${uid} ${generation}`, () => new Map<Store, string>());
      waiting.add(`${uid} ${generation}`);
      for (const { store } of reached.filter(({ tables }) => tables.length > 0)) {
        const mark = marks.get(store) ?? (await once(fresh, store, () => markTransactions(store.database)));
        marks.set(store, mark);
        if (await once(hasOlder, `${store.name} ${mark}`, () => hasTransactionsBefore(store.database, mark)))
          return false;
      }
      return true;
    };
    const tables = reached.flatMap((each) => each.tables);
    await board.amend(resource, {}, [await findingOf(tables, olderHaveEnded)]);
  }
}

function once<Key, T>(known: Map<Key, T>, key: Key, make: () => T): T {
  if (!known.has(key)) known.set(key, make());
  return known.get(key) as T;
}

function reachedBy(scope: Scope | undefined, tables: readonly Protection[]): Protection[] {
  return tables.filter(({ kinds }) => scope?.all || kinds.some((kind) => scope?.[kind].length));
}

async function findingOf(tables: readonly Protection[], olderHaveEnded: () => Promise<boolean>): Promise<Finding> {
  if (tables.length === 0) return met("Protected", "NoTables", "The hold reaches no table.");
  const bare = tables.flatMap((table) => table.bare);
  if (bare.length > 0) {
    const message = `The application itself can still change or delete held rows of: ${bare.join(", ")}. Run \`lapse protect\`, and then what it prints.`;
    return unmet("Protected", "NoTriggers", message);
  }
  return (await olderHaveEnded())
    ? met("Protected", "Protected", "Held rows that the application changes or deletes are copied first.")
    : unmet("Protected", "OlderTransactions", "A transaction that began before the hold is still open.");
}
