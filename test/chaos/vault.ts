// A third tenant, whose rows move to archives throughout a run, while its people are erased one by one.
import { setTimeout as sleep } from "node:timers/promises";
import { duck, fetched, parquet } from "../sources/table/archives.ts";
import { query } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
import type { Report } from "./checker/check.ts";
import { enforce, resourceOf } from "./resources.ts";
import { VAULT, type World } from "./world.ts";

const [ROWS, OWNERS, ERASED] = [600, 20, 3];
const ARCHIVES = { shipment: { target: "cold", keepFor: "1y" }, parcel: { table: "old_parcel" } };

const OUTSTANDING = `SELECT FROM shipment UNION ALL SELECT FROM parcel UNION ALL SELECT FROM lapse.undo_copies WHERE archive IS NOT NULL
  UNION ALL SELECT FROM lapse.archive_bundles WHERE state <> 'listed'
  UNION ALL SELECT WHERE (SELECT count(completed_at) FROM lapse.erasures WHERE namespace = '${VAULT}') < ${ERASED} LIMIT 1`;

/** Every row is there before the first fault, and one falls due every tenth of a second. */
export async function startVault(world: World) {
  for (const [name, archive] of Object.entries(ARCHIVES)) {
    await query(
      world.storeUrl(),
      `CREATE TABLE ${name} AS SELECT n AS id, now() + n * interval '100 ms' AS at, 'sender-' || n % ${OWNERS} AS sender FROM generate_series(1, ${ROWS}) n;
       ALTER TABLE ${name} ADD PRIMARY KEY (id); CREATE INDEX ON ${name} (at); CREATE TABLE IF NOT EXISTS old_parcel (LIKE ${name})`,
    );
    const table = { name, clock: { column: "at" }, maxAge: "1s", subjects: { accounts: ["sender"] }, archive };
    await enforce(
      world,
      resourceOf(VAULT, "RetentionPolicy", name, { table, erasure: true, guard: { maxPercent: 100 } }),
    );
  }
  async function erase() {
    for (let owner = 0; owner < ERASED; owner++) {
      await sleep(15_000, undefined, { ref: false });
      const spec = { reference: `SENDER-${owner}`, subjects: { accounts: [`sender-${owner}`] } };
      await enforce(world, resourceOf(VAULT, "ErasureRequest", `sender-${owner}`, spec));
    }
  }
  const erasing = Promise.allSettled([erase()]);
  return {
    async finish(patience: number) {
      const [{ reason }] = await erasing;
      if (reason) throw reason;
      await eventually(
        async () => (await query(world.storeUrl(), OUTSTANDING)).length === 0,
        patience + ROWS * 100,
        400,
      ).catch(() => undefined);
    },
    /** Each row of an erased sender has to be nowhere, and every other once in its archive. DuckDB reads the files that the store lists. */
    async check(report: Report, folder: string) {
      const ids = async (from: string) => (await query(world.storeUrl(), `SELECT id FROM ${from}`)).map(({ id }) => id);
      const listed = await query(
        world.storeUrl(),
        "SELECT files->0->>'key' AS key FROM lapse.archive_bundles WHERE state = 'listed'",
      );
      const files = await fetched(
        world.minio,
        folder,
        listed.map(({ key }) => `s3://${world.archiveBucket}/lapse-archive/${key}`),
      );
      const archived = {
        shipment: duck(`SELECT id FROM ${parquet(files)}`).map(({ id }) => id),
        parcel: await ids("old_parcel"),
      };
      for (const [table, found] of Object.entries(archived)) {
        for (const id of await ids(table)) report("never destroyed", { table, id });
        for (let id = 1; id <= ROWS; id++) {
          const times = found.filter((each) => each === id).length;
          if (id % OWNERS < ERASED && times > 0) report("never destroyed", { table, id, isErased: true });
          if (id % OWNERS >= ERASED && times !== 1) report("not archived once", { table, id, times });
        }
      }
      return { "rows in archives": archived.shipment.length + archived.parcel.length, "archive files": files.length };
    },
  };
}
