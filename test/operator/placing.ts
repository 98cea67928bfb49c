import { randomBytes } from "node:crypto";
import { expect } from "vitest";
import { Reaper } from "../../engine/expiry/reaper.ts";
import type { Kind } from "../../engine/rules/resource.ts";
import type { Condition } from "../../engine/rules/status.ts";
import { UNGUARDED } from "../sources/table/tables.ts";
import { type Lapse, startLapse } from "../support/lapse.ts";
import { eventually } from "../support/processes.ts";

// What the tests of a folder and of a cluster share: an installation with two stores, in which each step can fail for one namespace.

export const SECRET_NAME = "case-4711";
const nameOf = (kind: Kind) => (kind === "LegalHold" ? SECRET_NAME : "tax");
export const KEEPING: Kind[] = ["LegalHold", "RetentionMinimum"];

/** Where manifests go, and where their conditions are read. */
export interface Governor {
  apply(kind: Kind, namespace: string, name: string, spec: object): Promise<unknown>;
  conditions(kind: Kind, namespace: string, name: string): Promise<Condition[] | undefined>;
}

const FAULTS = `CREATE TABLE fault (namespace text, step text);
  CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF EXISTS (SELECT FROM public.fault WHERE namespace = to_jsonb(NEW)->>TG_ARGV[0] AND step = ANY(TG_ARGV)) THEN RAISE 'injected'; END IF;
    RETURN NEW;
  END $$;
  CREATE TRIGGER fail BEFORE INSERT OR UPDATE ON lapse.holds FOR EACH ROW EXECUTE FUNCTION fail('namespace', 'write', 'flag');
  CREATE TRIGGER fail BEFORE INSERT OR UPDATE ON lapse.minimums FOR EACH ROW EXECUTE FUNCTION fail('namespace', 'write', 'flag');
  CREATE TRIGGER fail BEFORE UPDATE OF unreadable_holds ON lapse.namespaces FOR EACH ROW EXECUTE FUNCTION fail('name', 'flag')`;

/** `store namespace`, for each namespace whose holds and minimums cannot be read by name. */
const failingReads = new Set<string>();

export async function startTwoStores() {
  const stores = { default: {}, second: {} };
  const lapse = await startLapse({ stores, settings: { keys: { colocate: true } }, operator: false, worker: false });
  for (const { name, database } of lapse.engine.stores.values()) {
    await lapse.sql(FAULTS, [], name);
    const { query } = database;
    database.query = (text, values) =>
      /FROM lapse\.(holds|minimums) WHERE namespace = \$1 AND name/.test(text) &&
      failingReads.has(`${name} ${values[0]}`)
        ? Promise.reject(new Error("injected"))
        : query(text, values);
  }
  return lapse;
}

/** A namespace whose policy deletes the rows of `item` after a day. */
export async function newNamespace(lapse: Lapse, governor: Governor, storeName = "default") {
  const namespace = `t${randomBytes(4).toString("hex")}`;
  const store = lapse.engine.stores.get(storeName);
  const sql = (text: string) => lapse.sql(text.replaceAll("~", namespace), undefined, storeName);
  const table = { store: storeName, name: `${namespace}.item`, clock: { column: "at" } };
  const condition = (kind: Kind, name: string, type: string, reason: string) =>
    eventually(
      async () => {
        const found = (await governor.conditions(kind, namespace, name))?.find((each) => each.type === type);
        expect(found?.reason, found?.message).toBe(reason);
        return found;
      },
      60_000,
      150,
    );
  const self = {
    namespace,
    table,
    sql,
    condition,
    setPolicy: (maxAge: string) =>
      governor.apply("RetentionPolicy", namespace, "items", {
        table: { ...table, maxAge, subjects: { accounts: ["owner"] } },
        guard: UNGUARDED,
      }),
    /** Applies a hold or a minimum that keeps ann's rows. */
    keepAnn: (kind: Kind, more: object = {}) =>
      governor.apply(kind, namespace, nameOf(kind), {
        reason: "An inquiry",
        ...(kind === "LegalHold"
          ? { subjects: { accounts: ["ann"] } }
          : { minAge: "1y", table: { ...table, condition: "owner = 'ann'" } }),
        ...more,
      }),
    active: (kind: Kind, reason = "Active") => condition(kind, nameOf(kind), "Active", reason),
    addRows: (age = "1 day") =>
      sql(`INSERT INTO ~.item (owner, at) SELECT unnest('{ann,bo}'::text[]), now() - interval '${age}'`),
    owners: async () => (await sql("SELECT owner FROM ~.item ORDER BY owner")).map(({ owner }) => owner),
    untilLeft: (owners: string[]) => eventually(async () => expect(await self.owners()).toEqual(owners) ?? true),
    untilStopped: () => eventually(async () => (await store.snapshot(namespace)).rules.stoppedBy, 60_000, 100),
    /** Judges every row, as a sweep in another process would, and says whose are left. */
    async sweep() {
      const [{ id: policyId }] = await sql("SELECT id FROM lapse.policies WHERE namespace = '~'");
      const run = {
        source: "table",
        place: "table",
        policyId,
        namespace,
        slices: 1,
        scan: "sweep",
        budget: 10_000,
      } as const;
      await eventually(async () => (await new Reaper(lapse.engine, store).run(run)).end === "done");
      return self.owners();
    },
    /** Returns a function that mends it. A store that refuses the flag also refuses the rule. */
    async breakStore(step: string) {
      if (step === "read") failingReads.add(`${storeName} ${namespace}`);
      await sql(`INSERT INTO fault VALUES ('~', '${step}')`);
      return async () => {
        failingReads.delete(`${storeName} ${namespace}`);
        await sql("DELETE FROM fault WHERE namespace = '~'");
      };
    },
  };
  await sql(
    "CREATE SCHEMA ~; CREATE TABLE ~.item (id serial PRIMARY KEY, owner text, at timestamptz); CREATE INDEX ON ~.item (at)",
  );
  await self.setPolicy("1d");
  await condition("RetentionPolicy", "items", "Ready", "InForce");
  return self;
}

export type Namespace = Awaited<ReturnType<typeof newNamespace>>;

/** The namespace destroys nothing, while the workers go on in another. Once mended it goes on too, under the rule. */
export async function expectStopUntilMended(own: Namespace, witness: Namespace, kind: Kind, mend: () => unknown) {
  await own.untilStopped();
  await own.addRows();
  const [{ id }] = await witness.sql("INSERT INTO ~.item (at) VALUES (now() - interval '1 day') RETURNING id");
  expect(await own.sweep()).toEqual(["ann", "bo"]);
  await eventually(async () => (await witness.sql(`SELECT FROM ~.item WHERE id = ${id}`)).length === 0, 60_000, 200);
  await mend();
  await own.active(kind);
  await own.untilLeft(["ann"]);
  expect(await own.sweep()).toEqual(["ann"]);
}

/** Each step in a store, for each kind, with the stores taking turns. */
export const STORE_FAULTS = ["read", "write", "flag"].flatMap((step, turn) =>
  KEEPING.map((kind, index) => ({ step, kind, store: (turn + index) % 2 === 0 ? "default" : "second" })),
);
