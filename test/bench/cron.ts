// What a team that runs `lapse run --once` from cron has: a database, a folder of manifests, and default settings.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { approvalDigest } from "../../engine/crypto/hashes.ts";
import { APPROVE_ANNOTATION } from "../../engine/rules/resource.ts";
import { createDatabase, POSTGRES_15, query, startPostgres } from "../support/postgres.ts";
import { ROOT, scratchFolder, start } from "../support/processes.ts";
import { POSTGRES_SETTINGS, seconds } from "./rig.ts";

/** Debian packages pg_cron and pg_partman for Postgres 15, so Lapse runs on that too. */
export async function startServer(settings: Record<string, string> = {}) {
  const libraries = [settings.shared_preload_libraries ?? [], process.env.PROFILE ? "pg_stat_statements" : []];
  const postgres = await startPostgres({
    durable: true,
    programs: POSTGRES_15,
    settings: {
      ...POSTGRES_SETTINGS,
      ...settings,
      shared_preload_libraries: libraries.flat().join(),
      ...(process.env.PROFILE && { "pg_stat_statements.track_planning": "on" }),
    },
  });
  return { ...postgres, folder: scratchFolder("bench"), admin: (text: string) => query(postgres.url, text) };
}

export type Server = Awaited<ReturnType<typeof startServer>>;

/** A team with a database of its own on the server. */
export async function newTeam(server: Server) {
  const url = await createDatabase(server.url);
  const cwd = join(server.folder, new URL(url).pathname);
  mkdirSync(cwd);

  /** Runs the built program to its end, and gives its time and its peak memory. */
  async function lapse(...args: string[]) {
    const env = { ...process.env, LAPSE_DATABASE_URL: url };
    const run = start(process.execPath, [join(ROOT, "bin/lapse.js"), ...args], { cwd, env });
    let peakMiB = 0;
    const watch = setInterval(() => {
      const [, peak = 0] = /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${run.child.pid}/status`, "utf8")) ?? [];
      peakMiB = Math.max(peakMiB, Number(peak) / 1024);
    }, 50);
    run.child.on("exit", () => clearInterval(watch));
    const took = await seconds(() => run.exited);
    if ((await run.exited) !== 0) throw new Error(`lapse ${args.join(" ")} failed:\n${run.output().slice(-2000)}`);
    return { took, peakMiB };
  }

  return {
    url,
    lapse,
    sql: (text: string) => query(url, text),
    count: async (from: string) => (await query(url, `SELECT count(*)::int AS n FROM ${from}`))[0].n as number,
    once: () => lapse("run", "-f", "rules.json", "--once"),
    /** Saves a policy for each table's spec, approved as one with a large first backlog has to be. */
    save(tables: object[]) {
      const items = tables.map((table, index) => {
        const [name, spec] = [`policy-${index}`, { table }];
        const annotations = { [APPROVE_ANNOTATION]: approvalDigest("default", name, spec) };
        return { apiVersion: "lapse.dev/v1", kind: "RetentionPolicy", metadata: { name, annotations }, spec };
      });
      writeFileSync(join(cwd, "rules.json"), JSON.stringify({ apiVersion: "v1", kind: "List", items }));
    },
  };
}

export type Team = Awaited<ReturnType<typeof newTeam>>;
