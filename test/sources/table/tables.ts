import { randomBytes } from "node:crypto";
import { expect } from "vitest";
import type { Kind } from "../../../engine/rules/resource.ts";
import { afterTest } from "../../support/afterTest.ts";
import { type Lapse, type LapseOptions, lapseForTest, subjectsOf } from "../../support/lapse.ts";
import { query } from "../../support/postgres.ts";
import { eventually } from "../../support/processes.ts";

export const OLD = "now() - interval '100 days'";
export const UNGUARDED = { maxRecords: 1e9, maxPercent: 100 };

/** With this many more held values, a scan leaves none out in SQL until it has met it. So only the verdict keeps their rows. */
export const MANY_OTHERS = Array.from({ length: 1001 }, (_, index) => String(900_000_000 + index));

export function tableSpec(table: object, rest: object = { guard: UNGUARDED }) {
  return { table: { name: "item", clock: { column: "at" }, maxAge: "90d", subjects: {}, ...table }, ...rest };
}

/** An installation for tables alone, with this schema in its one store. */
export async function tablesForTest(schema: string, options: LapseOptions = {}) {
  const lapse = await lapseForTest({ ...options, settings: { keys: undefined, ...options.settings } });
  await lapse.sql(schema);
  const ids = async (table = "item") => (await lapse.sql(`SELECT id FROM ${table} ORDER BY id`)).map(({ id }) => id);
  return {
    ...lapse,
    ids,
    expire: (table: object = {}, reason = "InForce") => lapse.policy("items", tableSpec(table), { reason }),
    /** Waits until exactly these rows are left, and has the sweep confirm that no more would go. */
    async expectLeft(expected: unknown[], table = "item") {
      await eventually(async () => expect(await ids(table)).toEqual(expected) ?? true);
      expect((await lapse.sweep()).flatMap(({ errors }) => errors)).toEqual([]);
      expect(await ids(table)).toEqual(expected);
    },
    expectStatus: (fields: object) =>
      eventually(async () => expect(await lapse.status("RetentionPolicy", "items")).toMatchObject(fields) ?? true),
  };
}

/** The statements that a condition's message asks for. */
export const statementsIn = (message: string) => message.match(/\b(CREATE|GRANT|ALTER) [^;]*;/g) ?? [];

/** A namespace and a schema of its own, in a shared installation. `~` in a table's name or in SQL stands for that schema. */
export async function tableTenant(lapse: Lapse, schema: string) {
  const namespace = `t${randomBytes(4).toString("hex")}`;
  afterTest(() => lapse.endRules(namespace));
  const own = <T>(value: T): T => JSON.parse(JSON.stringify(value).replaceAll("~.", `${namespace}.`));
  const url = `${lapse.storeUrl()}?options=-csearch_path%3D${namespace}%20-cDateStyle%3DISO`;
  const sql = (text: string, values?: unknown[]) => query(url, own(text), values);
  await sql(`CREATE SCHEMA ${namespace}; ${schema}`);
  const ids = async (table = "item") => (await sql(`SELECT id FROM ${table} ORDER BY id`)).map(({ id }) => id);
  return {
    namespace,
    url,
    sql,
    ids,
    /** Applies a policy on `item`, unless `table` names another. */
    expire: (table: object = {}, { reason = "InForce", name = "items", ...rest } = {}) =>
      lapse.policy(name, own(tableSpec({ name: "~.item", ...table }, { guard: UNGUARDED, ...rest })), {
        reason,
        namespace,
      }),
    hold: (accounts: unknown[], name = "secret-case") =>
      lapse.hold(name, { subjects: subjectsOf(accounts) }, { namespace }),
    map: (spec: object, options = {}) => lapse.map(own(spec), { ...options, namespace }),
    release: (name = "secret-case") => lapse.release(name, namespace),
    minimum: (spec: object, options = {}) => lapse.minimum("tax", own(spec), { ...options, namespace }),
    erase: (accounts: unknown[], { name = "dsr", ...options } = {}) =>
      lapse.erase(name, accounts, { ...options, namespace }),
    erasure: (reason: string, name = "dsr") => lapse.condition("ErasureRequest", name, "Complete", reason, namespace),
    onTime: (reason: string, name = "items") => lapse.condition("RetentionPolicy", name, "OnTime", reason, namespace),
    cli: (...args: string[]) => lapse.cli(...own(args), "-n", namespace),
    expectLeft: (expected: unknown[], table = "item") =>
      eventually(async () => expect(await ids(table)).toEqual(expected) ?? true),
    expectStatus: (fields: object, name = "items", kind: Kind = "RetentionPolicy") =>
      eventually(async () => expect(await lapse.status(kind, name, namespace)).toMatchObject(fields) ?? true),
  };
}
