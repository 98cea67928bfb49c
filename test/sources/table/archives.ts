import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { GetObjectCommand } from "@aws-sdk/client-s3";
import type { Lapse } from "../../support/lapse.ts";
import type { Minio } from "../../support/minio.ts";
import { eventually } from "../../support/processes.ts";

/** Asks DuckDB, which shares no code with the writer. It may fetch no extension. */
export function duck(text: string) {
  const settings = "SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;";
  return JSON.parse(
    execFileSync("duckdb", ["-json", "-c", settings + text], { encoding: "utf8" }).replace("[{]", "[]") || "[]",
  );
}

/** A DuckDB table expression for these files. */
export const parquet = (files: string[]) => `read_parquet([${files.map((file) => `'${file}'`)}], union_by_name = true)`;

/** Local copies of files that `archive list` names. */
export function fetched(minio: Minio, folder: string, files: string[]) {
  const into = mkdtempSync(join(folder, "fetched"));
  return Array.fromAsync(files.entries(), async ([index, file]) => {
    const [, Bucket, Key] = /^s3:..([^/]+).(.*)/.exec(file) ?? [];
    if (!Bucket) return file;
    const { Body } = await minio.client.send(new GetObjectCommand({ Bucket, Key }));
    writeFileSync(join(into, `${index}.parquet`), await Body.transformToByteArray());
    return join(into, `${index}.parquet`);
  });
}

export const filesUnder = (folder: string) =>
  readdirSync(folder, { recursive: true, withFileTypes: true }).flatMap((entry) =>
    entry.isFile() ? join(entry.parentPath, entry.name) : [],
  );

/** What a tenant has in its archive. */
export function archiveOf(lapse: Lapse, minio: Minio, tenant) {
  const own = `policy_id IN (SELECT id FROM lapse.policies WHERE namespace = '${tenant.namespace}')`;
  const files = async (table = "item") =>
    JSON.parse((await tenant.cli("archive", "list", "-o", "json")).stdout).files.flatMap((each) =>
      each.table.endsWith(`.${table}`) ? each.file : [],
    );
  const select = async (list: string, table = "item", rest = "ORDER BY id") => {
    const local = await fetched(minio, lapse.folder, await files(table));
    return local.length > 0 ? duck(`SELECT ${list} FROM ${parquet(local)} ${rest}`) : [];
  };
  return {
    own,
    files,
    select,
    ids: async (table = "item") => (await select("id::int AS id", table)).map(({ id }) => id),
    /** Waits until nothing is on its way in or out, and the files have this many records. */
    settled: (records: number) =>
      eventually(async () => {
        const [state] =
          await lapse.sql(`SELECT (SELECT coalesce(sum(records), 0)::int FROM lapse.archive_bundles WHERE ${own}) AS records,
          EXISTS (SELECT FROM lapse.undo_copies WHERE ${own}) AS "hasCopies",
          EXISTS (SELECT FROM lapse.place_reviews WHERE namespace = '${tenant.namespace}') AS "hasReview",
          (SELECT max(concat(state, ' ', failure)) FROM lapse.archive_bundles WHERE ${own} AND (state <> 'listed' OR check_at <= now())) AS busy`);
        if (state.records !== records || state.hasCopies || state.hasReview || state.busy)
          throw new Error(
            `The archive is not settled: ${JSON.stringify(state)} ${lapse.logs.filter((line) => line.includes("warn")).slice(-2)}`,
          );
        return true;
      }),
    /** Moves what is in its files back in time, once no worker is judging them by the times that it read before. */
    age: (interval: string) =>
      eventually(() =>
        lapse.sql(`DO $$ DECLARE span interval = '${interval}'; BEGIN
          UPDATE lapse.archive_bundles SET moved_at = moved_at - span, needed_until = needed_until - span, check_at = check_at - span WHERE ${own};
          ASSERT NOT EXISTS (SELECT FROM lapse.archive_bundles WHERE ${own} AND state = 'listed' AND attempt_at > clock_timestamp());
        END $$`),
      ),
    async receipts() {
      const rows = await lapse.sql(
        "SELECT kind, sum((detail->>'records')::int)::int AS n FROM lapse.audit WHERE namespace = $1 AND receipts IS NOT NULL GROUP BY 1",
        [tenant.namespace],
      );
      return Object.fromEntries(rows.map(({ kind, n }) => [kind, n]));
    },
  };
}
