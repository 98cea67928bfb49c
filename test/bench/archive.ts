import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { startMinio } from "../support/minio.ts";
import { newTeam, type Server } from "./cron.ts";
import { byKey, rounds, SCALE } from "./rig.ts";
import { CREATE_EVENT, EVENTS, eventRows } from "./tables.ts";

const ROWS = 500_000 * SCALE;
const TO_MINIO = { archive: { target: "cold", keepFor: "7y" } };

/** The whole of `lapse run --once` with an archive in MinIO, uploads included, beside the same with `undoFor`. */
export async function benchArchive(server: Server) {
  const minio = await startMinio();
  async function run(fields: object, rows: number) {
    const team = await newTeam(server);
    const [table, index] = CREATE_EVENT.split(";");
    await team.sql(`${table}; ${eventRows(rows)}; ${index}`);
    await team.sql("VACUUM ANALYZE event");
    await server.admin("CHECKPOINT");
    team.save([{ ...EVENTS, ...fields }]);
    const config = join(server.folder, "settings.json");
    const archiveTargets = { cold: { s3: await minio.createBucket() } };
    writeFileSync(
      config,
      JSON.stringify({ stores: { default: { url: team.url } }, keys: { colocate: true }, archiveTargets }),
    );
    const { took, peakMiB } = await team.lapse("run", "-f", "rules.json", "--once", "--config", config);
    const [{ listed }] = await team.sql(
      "SELECT coalesce(sum(records), 0)::int AS listed FROM lapse.archive_bundles WHERE state = 'listed'",
    );
    if ((await team.count("event")) > 0 || listed !== ("archive" in fields ? rows : 0))
      throw new Error(`The files have ${listed} of ${rows} rows.`);
    return { rate: rows / took, peakMiB };
  }
  try {
    const rates = await rounds(async () => {
      const [undo, archive] = [await run({ undoFor: "7d" }, ROWS), await run(TO_MINIO, ROWS)];
      return { archiveVsUndo: archive.rate / undo.rate, archiveRowsPerSecond: archive.rate };
    });
    const [small, large] = [await run(TO_MINIO, ROWS / 2.5), await run(TO_MINIO, 4 * ROWS)];
    return {
      ...byKey(rates),
      archiveMemoryTenTimesRatio: [large.peakMiB / small.peakMiB],
      archivePeakRssMiB: [large.peakMiB],
    };
  } finally {
    await minio.stop();
  }
}
