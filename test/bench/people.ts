import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createDatabase, query } from "../support/postgres.ts";
import { eventually, freePort, ROOT, start } from "../support/processes.ts";
import { byKey, peakMiB, type Rig, rounds, SCALE, seconds, until } from "./rig.ts";

const PEOPLE = 2000 * SCALE;
const EXPORTED_ROWS = 50_000 * SCALE;
/** With `customer`, 60 tables. A third refer to it, a third to those, and a third to those in turn. */
const TABLES = Array.from({ length: 59 }, (_, n) => ({
  name: `t${n}`,
  parent: n % 3 === 0 ? "customer" : `t${n - 1}`,
}));

const SCHEMA = `CREATE TABLE customer (id int PRIMARY KEY, email text);
  ${TABLES.map(({ name, parent }) => `CREATE TABLE ${name} (id int PRIMARY KEY, parent int REFERENCES ${parent}, body text); CREATE INDEX ON ${name} (parent);`).join("")}`;
const MAP = {
  people: { customer: { table: "public.customer", identifiers: { email: "email" } } },
  tables: Object.fromEntries([
    ["public.customer", { erase: "delete" }],
    ...TABLES.map(({ name }) => [`public.${name}`, { belongsTo: [{ column: "parent" }], erase: "delete" }]),
  ]),
};

/** Each of these people gets one row in every table. */
const populate = (first: number, last: number) =>
  `INSERT INTO customer SELECT n, n || '@example.com' FROM generate_series(${first}, ${last}) n;
   ${TABLES.map(({ name }) => `INSERT INTO ${name} SELECT n, n, md5(n::text) FROM generate_series(${first}, ${last}) n;`).join("")} ANALYZE`;

/** What erasures and exports cost on a map of 60 tables, under `lapse run` with default settings. */
export async function benchPeople({ lapse, serverUrl }: Rig) {
  const [folder, url, port] = [join(lapse.folder, "people"), await createDatabase(serverUrl), await freePort()];
  mkdirSync(join(folder, "rules"), { recursive: true });
  const command = (...args: string[]) =>
    start(process.execPath, [join(ROOT, "bin/lapse.js"), ...args, "--database-url", url], { cwd: folder });
  const write = (file: string, kind: string, specs: object[]) => {
    const items = specs.map((spec, index) => ({
      apiVersion: "lapse.dev/v1",
      kind,
      metadata: { name: `${file}-${index}` },
      spec,
    }));
    writeFileSync(join(folder, "rules", `${file}.json`), JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  };
  await query(url, SCHEMA + populate(1, PEOPLE));
  write("map", "DataMap", [MAP]);
  for (const statement of (await commandOutput(command("plan", "-f", "rules"))).match(/CREATE INDEX[^;]*;/g) ?? [])
    await query(url, statement);

  let erased = 0;
  /** From saving the requests until the store has them all as complete. */
  async function erase(requests: number) {
    const request = () => ({
      reference: `DSR-${++erased}`,
      subjects: { people: [{ email: `${erased}@example.com` }] },
    });
    const took = await seconds(async () => {
      write(`from-${erased}`, "ErasureRequest", Array.from({ length: requests }, request));
      await until(
        async () => (await query(url, "SELECT FROM lapse.erasures WHERE completed_at IS NOT NULL")).length === erased,
        100,
      );
    });
    const left = await query(url, `SELECT FROM customer WHERE id <= ${erased}`);
    if (left.length > 0) throw new Error("A request is complete, and its customer is still there.");
    console.error(`${requests} requests: ${took.toFixed(1)} s`);
    return took;
  }

  async function exportPeakMiB(person: number, rows: number) {
    await query(
      url,
      `INSERT INTO t0 SELECT -${person} * 1e6 - n, ${person}, repeat(md5(n::text), 6) FROM generate_series(1, ${rows}) n; ANALYZE t0`,
    );
    const exporting = command("export", `customer=${person}`, "--out", `export-${person}`);
    let peak = 0;
    const timer = setInterval(() => {
      if (exporting.child.exitCode === null) peak = peakMiB(exporting) || peak;
    }, 20);
    await commandOutput(exporting).finally(() => clearInterval(timer));
    return peak;
  }

  const run = command("run", "-f", "rules", "--port", String(port));
  try {
    await eventually(async () => (await fetch(`http://127.0.0.1:${port}/readyz`)).ok, 60_000);
    await erase(1);
    const single = await rounds(async () => ({ oneErasureSeconds: await erase(1) }));
    const [few, many] = [await erase(20), await erase(200)];
    await query(url, populate(PEOPLE + 1, PEOPLE * 10));
    const larger = await rounds(async (round) => ({
      erasureAtTenTimesRowsRatio: (await erase(1)) / single[round].oneErasureSeconds,
    }));
    const [small, large] = [await exportPeakMiB(1001, EXPORTED_ROWS), await exportPeakMiB(1002, EXPORTED_ROWS * 10)];
    return {
      ...byKey(single),
      ...byKey(larger),
      erasuresTenTimesRatio: [many / few],
      twoHundredErasuresSeconds: [many],
      exportMemoryTenTimesRatio: [large / small],
      exportPeakRssMiB: [large],
    };
  } finally {
    await run.stop();
  }
}

async function commandOutput(command: ReturnType<typeof start>) {
  if ((await command.exited) !== 0) throw new Error(command.output());
  return command.output();
}
