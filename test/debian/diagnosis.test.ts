// Puts an installation into each state for real, and checks that every way of looking at it says the same.

import { expect, test } from "vitest";
import { reportHtml } from "../../console/report.ts";
import { CAUSES } from "../../engine/reports/diagnosis/causes.ts";
import { readViews } from "../../engine/reports/views/views.ts";
import { OLD, statementsIn, tableTenant, UNGUARDED } from "../sources/table/tables.ts";
import { eventually } from "../support/processes.ts";
import { lapseForFile } from "../support/sharedLapse.ts";
import { expectFiring } from "./promtool.ts";

const lapse = lapseForFile({ settings: { lagObjective: "4s" } });
const OWNED = { subjects: { accounts: ["owner"] } };
const items = (rows: number, at = OLD) =>
  `CREATE TABLE item (id int PRIMARY KEY, owner text DEFAULT 'carol', at timestamptz DEFAULT ${at}); CREATE INDEX ON item (at);
   INSERT INTO item SELECT generate_series(1, ${rows});`;

type Tenant = Awaited<ReturnType<typeof tableTenant>>;

const gaugesOf = ({ namespace }: Tenant) =>
  lapse.engine.metrics
    .readings()
    .filter(({ name, labels }) => name === "lapse_problems" && labels.tenant === namespace);

/** Waits for the cause. It must then be the only one that needs a person, in the metrics, the alerts, `status` and the pages. */
async function expectShown(tenant: Tenant, cause: string, reason?: string) {
  const { severity, alert, effect } = CAUSES[cause];
  const needed = severity === "notice" ? [] : [cause];
  const causesOf = (all) => all.filter((each) => each.severity !== "notice").map((each) => each.cause);
  const gauges = await eventually(() => {
    const now = gaugesOf(tenant);
    expect(causesOf(now.map(({ labels }) => labels))).toEqual(needed);
    return now.some(({ labels }) => labels.cause === cause) && now;
  });
  const problem = await eventually(async () => {
    const { code, stdout } = await tenant.cli("status", "--check", "-o", "json");
    const { problems } = JSON.parse(stdout);
    expect([code, causesOf(problems)]).toEqual([needed.length, needed]);
    return problems.find((each) => each.cause === cause && each.reason === (reason ?? each.reason));
  });
  const views = await readViews(lapse.engine, { days: 1, showHolds: false }, undefined);
  const attention = views.attention.filter(({ subject }) => subject.namespace === tenant.namespace);
  expect(causesOf(attention)).toEqual(needed);
  const page = reportHtml({
    ...views,
    attention,
    policies: views.policies.filter(({ namespace }) => namespace === tenant.namespace),
  });
  expect(page).toContain(attention.find((each) => each.cause === cause).title);
  expect(page).not.toMatch(/secret-case|nobody-at-all|secret-request/);
  if (effect) expect(page).not.toMatch(/(Everything|Expiry) is on time/);
  if (!effect && severity === "problem") return problem;
  const series = gauges.map(({ labels }) =>
    Object.entries(labels).flatMap(([name, value]) => (value ? `${name}="${value}"` : [])),
  );
  expectFiring({ lapse_leader: 1, ...Object.fromEntries(series.map((labels) => [`lapse_problems{${labels}}`, 1])) }, [
    [80, alert ? [alert] : []],
  ]);
  return problem;
}

const expectMended = (tenant: Tenant) => eventually(async () => (await tenant.cli("status", "--check")).code === 0);

async function runAsPrinted({ message }) {
  const { code, output } = await lapse.cli(.../`lapse ([^`]+)`/.exec(message)[1].split(" "));
  expect(code, output).toBe(0);
}

/** As if the tenant's policies had come into force long ago, so that what is due is no first backlog. */
const backdate = ({ namespace }: Tenant) =>
  lapse.sql(
    `UPDATE lapse.policy_versions SET in_force_at = now() - interval '200 days' FROM lapse.policies p WHERE p.id = policy_id AND namespace = '${namespace}'`,
  );

test.concurrent("rows that a new foreign key blocks are late, by the key's name", async () => {
  const tenant = await tableTenant(lapse, items(3, "now()"));
  await tenant.expire({ condition: "owner IS NOT NULL" });
  await tenant.sql(
    `CREATE TABLE refund (item int CONSTRAINT refund_of REFERENCES item); INSERT INTO refund SELECT id FROM item; UPDATE item SET at = ${OLD}`,
  );
  await tenant.expectStatus({ blocked: 3 });
  const { title, message, since } = await expectShown(tenant, "Blocked");
  expect([title, message]).toEqual([expect.stringContaining("3 overdue rows"), expect.stringContaining("refund_of")]);
  expect(await tenant.onTime("Blocked")).toMatchObject({
    status: "False",
    message,
    lagSeconds: expect.toSatisfy((lag) => lag > 0),
  });
  // Each pass over the table finds them again, which must not make them less late.
  await tenant.expectStatus({ lagSeconds: expect.toSatisfy((lag) => lag > 9) });
  expect((await expectShown(tenant, "Blocked")).since).toBe(since);
  await tenant.sql("DROP TABLE refund");
  await expectMended(tenant);
});

test.concurrent("a policy whose clock is renamed is stopped since a time, with one problem and no count", async () => {
  const tenant = await tableTenant(lapse, items(3, "now()"));
  await tenant.expire();
  await tenant.sql("ALTER TABLE item RENAME at TO seen_at");
  expect(await tenant.onTime("NoSuchColumn")).not.toHaveProperty("due");
  await tenant.expire({}, { purpose: "This edit has it checked again", reason: "NoSuchColumn" });
  await expectShown(tenant, "Stopped");
  await eventually(async () =>
    /is stopped, since 20.*NoSuchColumn +unknown/s.test((await tenant.cli("status")).stdout),
  );
  await tenant.sql("ALTER TABLE item RENAME seen_at TO at");
  await expectMended(tenant);
});

test.concurrent("a refusal's SQL mends it as printed", async () => {
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE item AS SELECT n AS id, now() AS at, repeat('x', 1000) AS padding FROM generate_series(1, 5000) n; ANALYZE item`,
  );
  await tenant.expire({}, { reason: "MissingIndex" });
  for (const statement of statementsIn((await expectShown(tenant, "Refused")).message)) await tenant.sql(statement);
  await tenant.expire({}, { owner: "This edit has it checked again" });
  await expectMended(tenant);
});

test.concurrent("a paused namespace is one problem, with who, why, and a command that lifts it", async () => {
  const tenant = await tableTenant(lapse, items(1, "now()"));
  for (const name of ["items", "others"]) await tenant.expire({}, { name });
  await tenant.cli("pause", "--by", "sam", "--reason", "A migration");
  const problem = await expectShown(tenant, "Paused");
  expect(problem).toMatchObject({ message: expect.stringContaining("sam (A migration)"), policies: { length: 2 } });
  expect((await tenant.onTime("Paused", "others")).message).toBe(problem.message);
  await runAsPrinted(problem);
  await expectMended(tenant);
});

test.concurrent("a breaker is lifted as printed, and a suspension is a problem too", async () => {
  const tenant = await tableTenant(lapse, items(15));
  await tenant.expire({}, { guard: { ...UNGUARDED, maxPerHour: 10 } });
  await runAsPrinted(await expectShown(tenant, "BreakerTripped"));
  await tenant.expectLeft([]);
  await tenant.expire({}, { suspend: true });
  await expectShown(tenant, "Suspended");
});

test.concurrent("a first backlog is catching up, and a later one is late by the policy's own limit", async () => {
  const tenant = await tableTenant(lapse, items(2000));
  await tenant.expire({ maxRowsPerSecond: 5 });
  expect((await expectShown(tenant, "CatchingUp")).message).toMatch(/records .* take \d+ minutes/);
  await tenant.onTime("CatchingUp");
  await backdate(tenant);
  expect((await expectShown(tenant, "RateLimited")).message).toContain("maxRowsPerSecond is 5");
});

test.concurrent("hours that have passed with rows left are a problem", async () => {
  const tenant = await tableTenant(lapse, items(2));
  const time = (hours: number) => new Date(Date.now() + hours * 3_600_000).toISOString().slice(11, 16);
  await tenant.expire({ during: { from: time(2), until: time(3), timeZone: "UTC" } });
  await expectShown(tenant, "OutsideHours");
  await backdate(tenant);
  await expectShown(tenant, "MissedHours");
  await eventually(async () => (await tenant.onTime("OutsideHours")).status === "False");
});

test.concurrent("a dry run is no failure, and a spec that waits for approval is a decision", async () => {
  const tenant = await tableTenant(lapse, items(200));
  await tenant.expire({}, { dryRun: true, reason: "DryRun" });
  await expectShown(tenant, "DryRun");
  await tenant.expire({}, { guard: {}, reason: "AwaitingApproval" });
  await expectShown(tenant, "AwaitingApproval");
});

test.concurrent("an erasure with no policy, one that waits for approval, and an old one are problems, with their age", async () => {
  const tenant = await tableTenant(
    lapse,
    `${items(2, "now()")} CREATE TABLE refund (item int REFERENCES item); INSERT INTO refund VALUES (1)`,
  );
  const name = "secret-request";
  await tenant.erase(["carol"], { name, reason: "NoPolicy" });
  expect((await expectShown(tenant, "ErasureStuck")).title).toMatch(/secret-request has not taken effect, after \d+ /);
  await tenant.expire(OWNED, { erasure: true, guard: { maxRecords: 1 } });
  const { digest } = await tenant.erase(["carol"], { name, reason: "AwaitingApproval" });
  expect((await expectShown(tenant, "ErasureStuck", "AwaitingApproval")).message).toContain(digest);
  await tenant.erase(["carol"], { name, annotations: { "lapse.dev/approve": digest } });
  await tenant.erasure("Blocked", name);
  await lapse.sql(
    `UPDATE lapse.erasures SET effective_at = now() - interval '40 days' WHERE namespace = '${tenant.namespace}'`,
  );
  expect((await expectShown(tenant, "ErasureOverdue")).title).toContain("after 40 days");
});

test.concurrent("a hold's typos, unprotected tables and gaps are all shown, and its name only by status", async () => {
  const tenant = await tableTenant(lapse, `${items(1, "now()")} CREATE TABLE note (id int, at timestamptz)`);
  await tenant.expire(OWNED);
  await tenant.hold(["carol", "nobody-at-all"]);
  expect((await expectShown(tenant, "Unmatched")).message).toContain("nobody-at-all");
  const [, command] = /`lapse (\w+)`/.exec((await expectShown(tenant, "Unprotected")).message);
  await tenant.sql((await tenant.cli(command)).stdout);
  await eventually(() => !gaugesOf(tenant).some(({ labels }) => labels.cause === "Unprotected"));
  await tenant.expire({ name: "~.note" }, { name: "notes" });
  expect((await expectShown(tenant, "HoldIncomplete")).title).toContain("secret-case");
});
