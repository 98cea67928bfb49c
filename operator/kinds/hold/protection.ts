import type { Store } from "../../../engine/db/store.ts";
import type { Protection } from "../../../engine/expiry/reporting.ts";
import { hasTransactionsBefore, markTransactions } from "../../../engine/holds/holds.sql.ts";
import type { Scope } from "../../../engine/rules/hold.ts";
import type { Context } from "../../runtime/context.ts";
import type { Finding } from "../../runtime/statusBoard.ts";

/** Keeps the copying of held rows up to date, and sets each hold's Protected condition. */
export class ProtectionKeeper {
  /** For a hold that waits: the mark in each store that older transactions have to pass, by its uid and generation. */
  readonly #marks = new Map<string, Map<Store, string>>();

  async runOnce({ engine, health, holds, leading }: Context, heldNamespaces: ReadonlySet<string>): Promise<void> {
    const waiting = new Set<string>();
    for (const namespace of heldNamespaces) {
      leading.throwIfAborted();
      // Only those that were Active before the filters are written can be said to be in them.
      const active = holds
        .all()
        .filter((each) => each.metadata.namespace === namespace && holds.findingOn(each, "Active")?.status === "True");
      const { results, failures } = await health.inEach(health.storesOf(namespace), async (store) => ({
        tables: (
          await Array.fromAsync(Object.values(engine.sources), (source) => source.protect?.(store, namespace) ?? [])
        ).flat(),
        scopes: new Map((await store.snapshot(namespace)).rules.holds.holds.map(({ name, scope }) => [name, scope])),
      }));
      if (failures.size > 0)
        engine.log.warn(
          { tenant: namespace, stores: [...failures.keys()] },
          "the copying of held rows was not renewed",
        );
      // For each store, what is known of a mark: holds that are placed together share one.
      const passed = new Map<string, Promise<boolean>>();
      const fresh = new Map<Store, Promise<string>>();
      for (const resource of failures.size > 0 ? [] : active) {
        const reached = [...results].map(([store, { tables, scopes }]) => ({
          store,
          tables: reachedBy(scopes.get(resource.metadata.name), tables),
        }));
        const id = `${resource.metadata.uid} ${resource.metadata.generation}`;
        const isClear = async (): Promise<boolean> => {
          if (holds.findingOn(resource, "Protected")?.reason === "Protected") return true;
          const marks = this.#marks.get(id) ?? new Map<Store, string>();
          this.#marks.set(id, marks);
          waiting.add(id);
          for (const { store } of reached.filter(({ tables }) => tables.length > 0)) {
            if (!marks.has(store)) marks.set(store, await once(fresh, store, () => markTransactions(store.database)));
            const mark = marks.get(store) ?? "";
            if (await once(passed, `${store.name} ${mark}`, () => hasTransactionsBefore(store.database, mark)))
              return false;
          }
          return true;
        };
        await holds.amend(resource, {}, [
          {
            type: "Protected",
            ...(await findingOf(
              reached.flatMap(({ tables }) => tables),
              isClear,
            )),
          },
        ]);
      }
    }
    for (const id of this.#marks.keys()) if (!waiting.has(id)) this.#marks.delete(id);
  }
}

function once<Key, T>(known: Map<Key, T>, key: Key, make: () => T): T {
  if (!known.has(key)) known.set(key, make());
  return known.get(key) as T;
}

function reachedBy(scope: Scope | undefined, tables: readonly Protection[]): Protection[] {
  return tables.filter(({ kinds }) => scope?.all || kinds.some((kind) => scope?.[kind].length));
}

async function findingOf(
  tables: readonly Protection[],
  isClear: () => Promise<boolean>,
): Promise<Omit<Finding, "type">> {
  if (tables.length === 0) return { isMet: true, reason: "NoTables", message: "The hold reaches no table." };
  const bare = tables.filter(({ hasTriggers }) => !hasTriggers).map(({ table }) => table);
  if (bare.length > 0) {
    const message = `The application itself can still change or delete held rows of: ${bare.join(", ")}. Run \`lapse protect TABLE\` for each.`;
    return { isMet: false, reason: "NoTriggers", message };
  }
  if (await isClear())
    return {
      isMet: true,
      reason: "Protected",
      message: "Held rows that the application changes or deletes are copied first.",
    };
  return {
    isMet: false,
    reason: "OlderTransactions",
    message: "A transaction that began before the hold is still open.",
  };
}
