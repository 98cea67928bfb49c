import { expect, onTestFinished, test } from "vitest";
import { reapBatch } from "../../../../engine/expiry/batch.ts";
import { propose } from "../../../../engine/policies/admission.ts";
import { policyHeads } from "../../../../engine/policies/versions.sql.ts";
import { writePolicy } from "../../../../engine/policies/write.ts";
import { policySpec } from "../../../../engine/rules/policy.ts";
import { Refusal } from "../../../../engine/rules/refusal.ts";
import { translateSql } from "../../../../engine/sources/table/authoring/fromSql/fromSql.ts";
import { connect } from "../../../support/postgres.ts";
import { lapseForFile } from "../../../support/sharedLapse.ts";
import { generateJob, type Job } from "./generate.ts";
import { TABLES } from "./writer.ts";

// SEED is the first job, and JOBS is how many.
const [FIRST, JOBS] = [Number(process.env.SEED ?? 1), Number(process.env.JOBS ?? 16)];
const MOST_RUNS = 40;

const lapse = lapseForFile({ worker: false, operator: false, settings: { keys: undefined } });
let client: Awaited<ReturnType<typeof connect>>;

/** Every row of the job's tables, and of their namesakes in public. A stamp counts only as having been made. */
async function stateOf(schema: string): Promise<Record<string, object>> {
  const all = [schema, "public"].flatMap((each) =>
    TABLES.map(
      (table) =>
        `SELECT '${each}.${table} ' || id AS name, state, note, up, side, changed > now() - interval '1 hour' AS stamped FROM ${each}.${table}`,
    ),
  );
  return Object.fromEntries((await client.query(all.join(" UNION ALL "))).rows.map(({ name, ...row }) => [name, row]));
}

/** Runs the job as psql would, until it changes nothing. Undefined if a foreign key stops it. */
async function afterJob({ statements }: Job, schema: string) {
  for (let run = 0, before = await stateOf(schema); run < MOST_RUNS; run++) {
    try {
      for (const statement of statements) await client.query(statement);
    } catch (error) {
      if (error.code === "23503") return undefined;
      throw error;
    } finally {
      await client.query("ROLLBACK; RESET ALL");
    }
    const after = await stateOf(schema);
    if (Object.keys({ ...before, ...after }).every((row) => JSON.stringify(after[row]) === JSON.stringify(before[row])))
      return after;
    before = after;
  }
  throw new Error("The job did not come to rest.");
}

/** Has the engine run the policies, the last statement's first, until none changes anything. */
async function afterPolicies(drafts, namespace: string) {
  const store = lapse.engine.stores.get("default");
  const policies: number[] = [];
  for (const [index, { spec: table }] of drafts.entries()) {
    const id = { namespace, name: `policy-${index}` };
    const spec = policySpec.parse({ table });
    await propose(store, id, spec);
    const change = { ...id, source: "table" as const, version: 1, digest: "", written: { table }, spec };
    expect(await writePolicy(lapse.engine, store, { ...id, seen: [], change, suspended: false })).toBeUndefined();
    policies.unshift((await policyHeads(store.database, id))[0].id);
  }
  for (let pass = 0; pass < MOST_RUNS; pass++) {
    let taken = 0;
    for (const policyId of policies) {
      await client.query("DELETE FROM lapse.blocked_rows; UPDATE lapse.table_walks SET paid_until = '-infinity'");
      let position: unknown;
      for (let batch = 0; batch === 0 || (position !== undefined && batch < MOST_RUNS); batch++) {
        const work = { source: "table", place: "table", policyId, namespace, slices: 1 };
        const reaped = await reapBatch(lapse.engine, store, work, {
          kind: "sweep",
          limit: pass === 0 ? 4 : 250,
          position,
        });
        if (typeof reaped !== "object") throw new Error(`The batch did not run: ${reaped}`);
        taken += reaped.destroyAts.length;
        position = reaped.next;
      }
    }
    if (taken === 0 && pass > 0) return stateOf(namespace);
  }
  throw new Error("The policies did not come to rest.");
}

async function check(job: Job, schema: string): Promise<string> {
  const inSchema = (text: string) => client.query(`SET search_path = ${schema}; ${text}; RESET search_path`);
  await inSchema(`CREATE SCHEMA ${schema}; ${job.ddl} ${job.rows}`);
  const target = { database: lapse.engine.stores.get("default").database, role: "lapse" };
  const results = await translateSql(job.statements.join(";\n"), target).catch((error) =>
    error instanceof Refusal ? error.message.split("\n").map((refusal) => ({ refusal })) : Promise.reject(error),
  );
  const refusals = results.filter(({ refusal }) => refusal && !/ROLLBACK/.test(refusal));
  const drafts = results.filter(({ spec }) => spec);
  if (job.isPlain) expect(refusals, "A plain job gets a policy.").toEqual([]);
  if (refusals.length > 0) return "refused";
  for (const { counts, notes } of drafts) expect(counts, notes.join()).toBeDefined();

  const start = await stateOf(schema);
  const expected = await afterJob(job, schema);
  const agree = drafts.every(({ counts }) => counts.agree);
  if (!expected) {
    // One batch can break a key that the whole would not, and a later statement may get rows that an earlier one made due.
    if (job.isPlain && !(job.isBatched && job.hasSelfKey))
      expect(agree, "A job that fails does not agree.").toBe(false);
    return "failing";
  }
  const changedIn = (state, table = "") =>
    Object.keys(start).filter(
      (row) => row.startsWith(table) && JSON.stringify(state[row]) !== JSON.stringify(start[row]),
    );
  if (job.isPlain && !job.hasSelfKey)
    expect(drafts[0].counts.statement, "The count is the job's.").toBe(
      changedIn(expected, `${drafts[0].table} `).length,
    );

  await inSchema(`TRUNCATE ${TABLES}; ${job.rows}`);
  const actual = await afterPolicies(drafts, schema);
  expect(Object.keys(actual), "No row goes that the job leaves.").toEqual(
    expect.arrayContaining(Object.keys(expected)),
  );
  if (job.isPlain && !agree) expect(actual, "A disagreement is real.").not.toEqual(expected);
  if (!agree) return "disagreeing";
  expect(actual, "Where they agree, the policies leave what the job leaves.").toEqual(expected);
  return changedIn(actual).length > 0 ? "same" : "idle";
}

test(
  "a generated job is refused, or said to disagree, or leaves in every table what its policies leave",
  async () => {
    await lapse.startOperator();
    await lapse.stopOperator();
    client = await connect(lapse.storeUrl());
    onTestFinished(() => client.end());
    const namesakes = generateJob(0, "public");
    await client.query(namesakes.ddl + namesakes.rows);
    const tally = { same: 0, idle: 0, refused: 0, failing: 0, disagreeing: 0 };
    for (let seed = FIRST; seed < FIRST + JOBS; seed++) {
      const job = generateJob(seed, `job${seed}`);
      const outcome = await check(job, `job${seed}`).catch((error) => {
        error.message += `\nSeed ${seed}:\n${job.statements.join(";\n")}\n${job.ddl.match(/.*(ALTER|PARTITION BY).*/g)?.join("\n")}`;
        throw error;
      });
      tally[outcome]++;
      await client.query(`DROP SCHEMA job${seed} CASCADE; UPDATE lapse.policies SET retired_at = now()`);
    }
    if (process.env.JOBS) console.log(tally);
    expect(tally.same).toBeGreaterThanOrEqual(Math.floor(JOBS / 5));
  },
  60_000 + JOBS * 3000,
);
