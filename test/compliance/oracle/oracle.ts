import { rmSync } from "node:fs";
import { startLapse } from "../../support/lapse.ts";
import { eventually, scratchFolder } from "../../support/processes.ts";
import { play } from "./play.ts";
import { generateStory, type Story } from "./story.ts";

/** A seed mostly waits for Lapse's loops, so several share the wait. */
export const AT_ONCE = 5;

export interface Disagreement {
  seed: number;
  problem: string;
  /** Its SQL, its map and its requests. */
  script: string;
}

/** Runs generated people through holds and erasures in one installation, each seed in a namespace and a schema of its own. */
export async function openOracle(serverUrl?: string) {
  const folder = scratchFolder("archive");
  const lapse = await startLapse({ serverUrl, settings: { archiveTargets: { cold: { folder, gatherFor: "0s" } } } });
  // A namespace that is alone in its store searches every schema, and would find the other seeds' tables.
  await lapse.sql("CREATE TABLE neighbour (id int PRIMARY KEY)");
  await lapse.map({
    people: { neighbour: { table: "public.neighbour" } },
    tables: { "public.neighbour": { erase: "delete" } },
  });
  const tally = { seeds: 0, withHold: 0, withFiles: 0, states: {} as Record<string, number> };

  async function judge(story: Story): Promise<Disagreement[]> {
    const states: string[] = [];
    try {
      await play(lapse, story, (state) => states.push(state));
      return [];
    } catch (error) {
      return [{ seed: story.seed, problem: error.message, script: scriptOf(story) }];
    } finally {
      const path = states.join(", then ") || "none";
      tally.states[path] = (tally.states[path] ?? 0) + 1;
      tally.seeds++;
      if (story.hold) tally.withHold++;
      if (story.archive?.toFiles) tally.withFiles++;
    }
  }

  /** Otherwise each seed would be slower than the last. */
  async function clearAway({ schema }: Story) {
    lapse.endRules(schema);
    await eventually(async () => (await lapse.count(`lapse.data_maps WHERE namespace = '${schema}'`)) === 0);
    for (const { kind, metadata } of lapse.cluster.all())
      if (metadata.namespace === schema) lapse.cluster.remove(kind, schema, metadata.name);
    await eventually(() => lapse.sql(`DROP SCHEMA IF EXISTS ${schema} CASCADE`));
  }

  return {
    tally,
    close: () => lapse.stop().then(() => rmSync(folder, { recursive: true })),
    /** No schema is dropped until all have ended, as that would break another's dump. */
    async disagreements(seeds: number[]) {
      const stories = seeds.map(generateStory);
      const found = await Promise.all(stories.map(judge));
      await Promise.all(stories.map(clearAway));
      return found.flat();
    },
  };
}

function scriptOf({ sql, map, unmapped, undo, archive, hold, subject }: Story): string {
  return [
    ...sql,
    `-- Map: ${JSON.stringify(map)}`,
    ...(unmapped ? [`-- At first without ${unmapped.table}`] : []),
    ...(undo ? [undo.sql, `-- Expire ${undo.table}, with undoFor`] : []),
    ...(hold
      ? [`-- Protect, and hold ${JSON.stringify(hold.subject)}`, ...hold.changes, "-- Export", ...hold.catchingUp]
      : []),
    ...(archive ? [archive.sql, `-- Archive ${archive.table}${archive.toFiles ? " to files" : ""}`] : []),
    `-- Erase ${JSON.stringify(subject)}${hold ? `, ${hold.stopsErasure ? "before" : "after"} the release` : ""}`,
  ].join("\n");
}
