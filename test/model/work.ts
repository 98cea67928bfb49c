// One turn of each of the workers' loops, with no queue and no waiting.
import { attemptCleanup, type Targets } from "../../engine/expiry/cleanup.ts";
import { Reaper } from "../../engine/expiry/reaper.ts";
import { dueKinds } from "../../engine/expiry/tombstones.sql.ts";
import type { Work } from "../../engine/expiry/work.ts";
import { StoreSweep } from "../../engine/sweep/sweep.ts";
import type { Rig } from "./rig.ts";

const BUDGET = 20_000;
/** A loop that has more to do after this many turns is spinning. */
const TURNS = 100;

async function drain(what: string, turn: () => Promise<unknown>) {
  for (let turns = 0; await turn(); turns++) if (turns > TURNS) throw new Error(`${what} never ends.`);
}

export async function work({ engine, store }: Rig, targets: Targets) {
  const reaper = new Reaper(engine, store);
  await reaper.wake();
  const run = async (isWanted: (found: Work) => boolean) => {
    const all = (await reaper.detect()).filter(isWanted);
    for (const found of all) await reaper.run({ ...found, budget: BUDGET });
    return all.length > 0;
  };
  await run(({ scan }) => scan === "review");
  await run(() => true);
  await drain("Judging copies", () => run(({ source, place }) => source !== place));
  for (const kind of await dueKinds(store.database))
    await drain("Cleaning up", async () => (await attemptCleanup(engine, store, targets, kind)) === "done");
}

export async function sweep({ engine, store }: Rig, targets: Targets) {
  const { errors } = await new StoreSweep(engine, store, targets, BUDGET, new AbortController().signal).run();
  if (errors.length > 0) throw new Error(errors.join("\n"));
}
