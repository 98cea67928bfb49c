import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { inject, onTestFinished } from "vitest";
import { stringify } from "yaml";
import { lapseProcess, runLapse } from "../support/commands.ts";
import { createDatabase, query } from "../support/postgres.ts";
import { eventually, freePort, scratchFolder } from "../support/processes.ts";

export const EVENTS = {
  table: { name: "event", clock: { column: "at" }, maxAge: "30d", subjects: { accounts: ["owner"] } },
};
export const HOLD = { reason: "A secret inquiry", subjects: { accounts: ["carol"] } };

/** A database with a table of events, and the machines that run Lapse on it. */
export async function team() {
  const url = await createDatabase(inject("postgresUrl"));
  const root = scratchFolder("run");
  onTestFinished(() => rmSync(root, { recursive: true }));
  const sql = (text: string) => query(url, text);
  await sql("CREATE TABLE event (id serial PRIMARY KEY, owner text, at timestamptz); CREATE INDEX ON event (at)");
  const env = { ...process.env, LAPSE_DATABASE_URL: url };
  return {
    url,
    sql,
    addOld: (...owners: string[]) =>
      query(url, "INSERT INTO event (owner, at) SELECT unnest($1::text[]), now() - interval '60 days'", [owners]),
    owners: async () => (await sql("SELECT owner FROM event ORDER BY owner")).map(({ owner }) => owner),
    /** A machine, with a folder of manifests and a `.lapse` of its own. */
    host(name: string) {
      const cwd = join(root, name);
      mkdirSync(join(cwd, "rules"), { recursive: true });
      const file = (resource: string) => join(cwd, "rules", `${resource}.yaml`);
      const cli = (...args: string[]) => runLapse(args, { cwd, env });
      return {
        cwd,
        file,
        cli,
        save: (kind: string, resource: string, spec: object) =>
          writeFileSync(
            file(resource),
            stringify({ apiVersion: "lapse.dev/v1", kind, metadata: { name: resource }, spec }),
          ),
        once: (...args: string[]) => cli("run", "-f", "rules", "--once", ...args),
        async serve(more: object = {}) {
          const port = await freePort();
          const instance = lapseProcess(["run", "-f", "rules", "--port", String(port)], {
            cwd,
            env: { ...env, ...more },
          });
          onTestFinished(() => instance.stop("SIGKILL"));
          const get = (path: string) => fetch(`http://127.0.0.1:${port}${path}`);
          await eventually(async () => (await get("/readyz")).ok);
          const leads = async () => /^lapse_leader\S* 1$/m.test(await (await get("/metrics")).text());
          return { ...instance, get, leads };
        },
      };
    },
  };
}
