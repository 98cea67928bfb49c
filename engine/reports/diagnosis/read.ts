import { hostProblems } from "../../db/guest.ts";
import { keyringFor } from "../../db/installation.ts";
import type { Store } from "../../db/store.ts";
import { reportErasuresSince } from "../../erasures/report.ts";
import type { Engine } from "../../expiry/engine.ts";
import { causeOf } from "../../runtime/log.ts";
import { readBadFiles, readFiled } from "../filed.ts";
import { reportOn } from "../status.ts";
import type { Known } from "./diagnose.ts";
import type { KnownStore } from "./stores.ts";

/** All that a reader with no cluster can know, with the erasures that ended after an instant. A store that fails hides no other. */
export async function readKnown(engine: Engine, endedAfter = Infinity): Promise<Required<Omit<Known, "chains">>> {
  const stores = await Promise.all([...engine.stores.values()].map((store) => readStore(engine, store)));
  const readable = stores.flatMap(({ report }) => report?.store ?? []);
  const [filed = [], badFiles = [], erasures = [], harms = []] = await Promise.all([
    readFiled(readable),
    readBadFiles(readable),
    reportErasuresSince(engine, readable, { endedAfter }),
    readable.length > 0 ? hostProblems(engine) : [],
  ]).catch((error): never[] => {
    // These span the stores, so none of them is then known to be shown whole.
    for (const store of stores) store.error ??= causeOf(error);
    return [];
  });
  return { now: engine.clock(), lagObjective: engine.settings.lagObjective, stores, filed, badFiles, erasures, harms };
}

async function readStore(engine: Engine, store: Store): Promise<KnownStore> {
  const known: KnownStore = { name: store.name };
  try {
    known.report = await reportOn(engine, store);
    const { keyringId } = known.report.state;
    if (keyringId !== null) keyringFor(engine, { store, keyringId });
  } catch (error) {
    known[known.report ? "keyringTrouble" : "error"] = causeOf(error);
  }
  return known;
}
