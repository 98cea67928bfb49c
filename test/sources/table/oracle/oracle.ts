import assert from "node:assert/strict";
import { reapBatch } from "../../../../engine/expiry/batch.ts";
import { assess, propose } from "../../../../engine/policies/admission.ts";
import { policyHeads } from "../../../../engine/policies/versions.sql.ts";
import { writePolicy } from "../../../../engine/policies/write.ts";
import { policySpec } from "../../../../engine/rules/policy.ts";
import { startLapse } from "../../../support/lapse.ts";
import { connect } from "../../../support/postgres.ts";
import { MANY_OTHERS } from "../tables.ts";
import { cascadedBy, type Reference, removedWith } from "./rule.ts";
import { generateSchema, type Schema, SHARED_TYPES } from "./schemas.ts";

const MOST_PASSES = 20;

/** Every row of every table, by its id. */
type State = Record<number, Record<string, unknown>>;

/** Runs generated schemas through Lapse's own batches, and has Postgres judge the result on a twin. */
export async function openOracle(serverUrl?: string) {
  const lapse = await startLapse({ serverUrl, worker: false, settings: { keys: undefined } });
  await lapse.hold("case", { subjects: { accounts: ["held"] } }, { namespace: "holding" });
  await lapse.hold("case", { subjects: { accounts: ["held", ...MANY_OTHERS] } }, { namespace: "crowded" });
  await lapse.stopOperator();
  await lapse.sql(SHARED_TYPES);
  const client = await connect(lapse.storeUrl());
  const { engine } = lapse;
  const store = engine.stores.get("default");
  const rows = async (text: string) => (await client.query(text)).rows;
  const tally = {
    schemas: 0,
    deleted: 0,
    changed: 0,
    ofLiveRows: 0,
    deletedAlone: 0,
    heldAlone: 0,
    blocked: {} as Record<string, number>,
  };

  let atStart: Reference[] = [];

  async function stateOf({ tables }: Schema, schema: string): Promise<State> {
    const all = tables.map((table) => `SELECT id, to_jsonb(t) - 'at' AS row FROM ${schema}.${table} t`);
    return Object.fromEntries((await rows(all.join(" UNION ALL "))).map(({ id, row }) => [id, row]));
  }

  async function referencesIn({ keys }: Schema): Promise<Reference[]> {
    const found = await rows(
      keys.map(({ pairs }, key) => `SELECT ${key} AS key, * FROM (${pairs}) pairs`).join(" UNION ALL "),
    );
    return found.map((each) => ({ ...each, key: keys[each.key] }));
  }

  /**
   * What plain DELETEs of each step's rows leave in the twin, which is then put back. Undefined if Postgres refuses one.
   * A DELETE can trip over its own half-done work, since a row that it updates twice has all its keys checked at once.
   * So the first step's keys are checked last, and of later steps, only those that the oracle itself follows.
   */
  async function afterDelete(schema: Schema, ...steps: number[][]): Promise<State | undefined> {
    const followed = schema.keys.filter(
      ({ isListed, to, action }) => isListed && to !== "t0" && !action.startsWith("SET"),
    );
    try {
      await rows("BEGIN");
      for (const ids of steps) {
        const deferred = ids === steps[0] ? ["ALL"] : followed.map(({ name }) => `twin.${name}`);
        for (const name of deferred) await rows(`SET CONSTRAINTS ${name} DEFERRED`);
        const references = ids === steps[0] ? atStart : await referencesIn(schema);
        const removed = [...removedWith(ids, schema, references)];
        const rest = schema.tables.map((table) => `DELETE FROM twin.${table} WHERE id = ANY('{${removed}}')`);
        await rows(`DELETE FROM twin.t0 WHERE id = ANY('{${ids}}'); ${rest.join("; ")};
          SET CONSTRAINTS ALL IMMEDIATE`);
      }
      return await stateOf(schema, "twin");
    } catch (error) {
      if (!/^(23|P0)/.test(error.code)) throw error;
      return undefined;
    } finally {
      await rows("ROLLBACK");
    }
  }

  /** This owes nothing to the rule that the twin follows. */
  function checkLiveRowsKeepTheirs(references: Reference[], gone: number[], end: State) {
    const plain = cascadedBy(gone, references);
    const toPolicyTable = references.filter(({ key }) => key.to === "t0");
    for (const [row, own] of Map.groupBy(toPolicyTable, (each) => each.row)) {
      if (!own.every(({ referred }) => end[referred])) continue;
      if (references.some((each) => each.row === row && !end[each.referred])) tally.ofLiveRows++;
      assert(end[row] || plain.has(row), `Row ${row} is of a row that stays, and a plain DELETE would leave it.`);
    }
  }

  async function putInForce(schema: Schema, id: { namespace: string; name: string }) {
    const cascade = schema.listed.map((table) => `app.${table}`);
    const subjects = { accounts: ["owner"] };
    const table = { name: "app.t0", clock: { column: "at" }, maxAge: "90d", where: schema.where, subjects, cascade };
    const spec = policySpec.parse({ table });
    const { impact } = await assess(engine, spec, [await propose(store, id, spec)]);
    const seen = await policyHeads(store.database, id);
    const version = (seen[0]?.version ?? 0) + 1;
    const change = { ...id, source: "table" as const, version, digest: "", written: { table }, spec };
    assert.equal(await writePolicy(engine, store, { ...id, seen, change, suspended: false }), undefined);
    return { policyId: (await policyHeads(store.database, id))[0].id, impact };
  }

  /** Goes over the table until a pass with one batch destroys nothing. Returns how many rows the batches counted. */
  async function expire(schema: Schema, work: { policyId: number; namespace: string; slices: number }) {
    let counted = 0;
    for (let pass = 0; pass < MOST_PASSES; pass++) {
      await rows("DELETE FROM lapse.blocked_rows; UPDATE lapse.table_walks SET paid_until = '-infinity'");
      const [before, limit] = [counted, pass === 0 ? schema.batchSize : 250];
      let position: unknown;
      for (let batch = 0; batch === 0 || (position !== undefined && batch < MOST_PASSES); batch++) {
        const reaped = await reapBatch(engine, store, work, { kind: "sweep", limit, position });
        assert(typeof reaped === "object");
        counted += reaped.destroyAts.length + reaped.dependents;
        position = reaped.next;
      }
      if (counted === before && pass > 0) return counted;
    }
    throw new Error("Expiry did not come to rest.");
  }

  async function check(schema: Schema) {
    await rows(`CREATE SCHEMA app; SET search_path = app; ${schema.ddl}; CREATE SCHEMA twin; SET search_path = twin;
      ${schema.twinDdl}; SET search_path = public, extra`);
    const id = { namespace: schema.hasHold ? "holding" : "free", name: "generated" };
    const [held, kept] = schema.hasHold ? [schema.heldIds, schema.protectedIds] : [[], []];
    // A user's trigger may count on a held row, as it may when the application deletes.
    const keptIn = (state: State) => kept.map((each) => state[each] && { ...state[each], touches: 0 });
    const goneFrom = (state: State) => Object.keys(start).length - Object.keys(state).length;
    const start = await stateOf(schema, "app");
    atStart = await referencesIn(schema);
    const due = (await rows(`SELECT id FROM app.t0 WHERE ${schema.due}`)).map((row) => row.id);
    const { policyId, impact } = await putInForce(schema, id);
    const unhindered = await afterDelete(schema, due);
    if (unhindered) assert.equal(impact.withinHour, goneFrom(unhindered), "The guard counts what a DELETE removes.");

    const counted = await expire(schema, {
      source: "table",
      place: "table",
      policyId,
      namespace: id.namespace,
      slices: 1,
    });
    const end = await stateOf(schema, "app");
    const gone = due.filter((each) => !end[each]);
    checkLiveRowsKeepTheirs(atStart, gone, end);
    assert.deepEqual(end, await afterDelete(schema, gone), "Lapse does what a DELETE of the same rows does.");
    assert.deepEqual(keptIn(end), keptIn(start), "No held row is deleted or changed.");
    assert.equal(counted, goneFrom(end), "Receipts count every row.");

    const left =
      await rows(`SELECT id, cause FROM app.t0 t LEFT JOIN lapse.blocked_rows b ON (relation, place) = (t.tableoid, t.ctid)
      WHERE id = ANY('{${due.filter((each) => !held.includes(each))}}')`);
    for (const { id: row, cause } of left) {
      assert(cause, `Row ${row} stays for a stated cause.`);
      tally.blocked[cause.split(" ")[0]] = (tally.blocked[cause.split(" ")[0]] ?? 0) + 1;
    }
    const ids = left.map((row) => row.id);
    const pairs = ids.flatMap((first, index) => ids.slice(index).map((second) => [first, second]));
    for (const more of ids.length > 2 ? [...pairs, ids] : pairs) {
      const state = await afterDelete(schema, gone, more);
      if (state)
        assert.notDeepEqual(keptIn(state), keptIn(start), `Rows ${more} could have gone: ${JSON.stringify(left)}`);
    }
    tally.schemas++;
    tally.deleted += counted;
    tally.changed += Object.keys(end).filter(
      (each) => JSON.stringify(end[each]) !== JSON.stringify(start[each]),
    ).length;
  }

  /** The policy's table again, with no key or trigger. Its window is deleted first, and only the veto keeps a held row. */
  async function checkAlone(schema: Schema) {
    await rows(`CREATE SCHEMA app; SET search_path = app; ${schema.bareDdl}; SET search_path = public, extra`);
    const ids = async (test: string) =>
      (await rows(`SELECT id FROM app.t0 WHERE ${test} ORDER BY 1`)).map(({ id }) => id);
    const [all, due] = [await ids("true"), await ids(schema.due)];
    const id = { namespace: "crowded", name: "alone" };
    const { policyId } = await putInForce({ ...schema, listed: [] }, id);
    const work = { source: "table", place: "table", policyId, namespace: id.namespace, slices: 1 } as const;
    let counted = 0;
    for (let batch = 0, next: unknown = null; next !== undefined && batch < MOST_PASSES; batch++) {
      const reaped = await reapBatch(engine, store, work, {
        kind: "due",
        limit: schema.batchSize,
        position: undefined,
      });
      assert(typeof reaped === "object");
      counted += reaped.ids.length;
      next = reaped.next;
    }
    const left = all.filter((each) => !due.includes(each) || schema.heldIds.includes(each));
    assert.deepEqual(await ids("true"), left, "Alone, the table loses the due rows that are not held.");
    assert.equal(counted, all.length - left.length, "Receipts count every row.");
    tally.deletedAlone += counted;
    tally.heldAlone += due.length - counted;
  }

  async function cleanUp() {
    await rows("DROP SCHEMA IF EXISTS app, twin CASCADE; UPDATE lapse.policies SET retired_at = now()");
    // The next schema has the same names, and may be another namespace's.
    await rows(
      "UPDATE lapse.policy_versions SET spec = jsonb_set(spec #- '{table,cascade}', '{table,name}', '\"app.gone\"') WHERE spec #>> '{table,name}' = 'app.t0'",
    );
  }

  return {
    tally,
    /** Throws, with the schema, unless Lapse and Postgres agree on it. */
    async agree(seed: number) {
      const schema = generateSchema(seed);
      try {
        for (const each of [check, checkAlone]) await each(schema).finally(cleanUp);
      } catch (error) {
        error.message += `\nSeed ${seed}, cascade [${schema.listed}], due: ${schema.due}\n${schema.ddl}`;
        throw error;
      }
    },
    async close() {
      await client.end();
      await lapse.stop();
    },
  };
}
