// What people with no cluster are told.

import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { EVENTS, HOLD, team } from "../cli/team.ts";
import { asSuperuser, query } from "../support/postgres.ts";
import { eventually, ROOT } from "../support/processes.ts";
import { expectFiring } from "./promtool.ts";

const LAST_GOOD = "lapse_last_good_run_timestamp_seconds";

test("a run passes with a dry run and a policy outside its hours, and fails, with an alert, on blocked rows or a bad file", async () => {
  const { host, addOld, sql } = await team();
  const { save, once, cli, file, cwd } = host("cron");
  const run = () => once("--metrics-file", "lapse.prom");
  const metrics = (): Record<string, number> => {
    const lines = readFileSync(join(cwd, "lapse.prom"), "utf8").match(/^lapse.*/gm);
    return Object.fromEntries(lines.map((line) => [line.replace(/ \S+$/, ""), Number(line.split(" ").at(-1))]));
  };
  /** promtool's clock starts at zero. */
  const expectAlerts = (minute: number, alerts: string[]) =>
    expectFiring({ ...metrics(), [LAST_GOOD]: 0 }, [[minute, alerts]], join(ROOT, "examples/cron/alerts.yaml"));
  const time = (hours: number) => new Date(Date.now() + hours * 3_600_000).toISOString().slice(11, 16);
  await sql("CREATE TABLE note AS SELECT 'bob' AS owner, now() - interval '60 days' AS at");
  await addOld("alice", "carol");
  save("RetentionPolicy", "events", EVENTS);
  save("RetentionPolicy", "trial", { dryRun: true, messages: { maxAge: "1h" } });
  save("RetentionPolicy", "notes", {
    table: { ...EVENTS.table, name: "note", during: { from: time(2), until: time(3), timeZone: "UTC" } },
  });
  save("LegalHold", "case-4711", { ...HOLD, subjects: { accounts: ["carol", "carrol"] } });
  expect(await run()).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/events +Finished.*notes +OutsideHours.*trial +DryRun/s),
  });
  const goodAt = metrics()[LAST_GOOD];
  expect(goodAt).toBeGreaterThan(1e9);
  expectAlerts(30, []);
  expect(await cli("status", "--check")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/case-4711 does not bind the application.*match nothing.*carrol/s),
  });

  await sql(`CREATE TABLE refund (event int CONSTRAINT refund_of REFERENCES event); INSERT INTO event VALUES (9, 'dave', now() - interval '60 days');
    INSERT INTO refund VALUES (9); UPDATE lapse.policy_versions SET in_force_at = now() - interval '2 days'`);
  const failed = await run();
  expect(failed).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/events +Blocked.*notes +OutsideHours.*refund_of.*come and gone/s),
  });
  expect(failed.output + Object.keys(metrics())).not.toMatch(/case-4711|car+ol/);
  expect(metrics()[LAST_GOOD]).toBe(goodAt);
  expectAlerts(61, ["LapseNoGoodRun", "LapseNeedsPerson"]);

  await sql("DROP TABLE refund");
  for (const name of ["notes", "trial"]) rmSync(file(name));
  writeFileSync(file("dsr"), "apiVersion: lapse.dev/v1\nkind: ErasureRequest\nmetadata: { name: DSR-1 }");
  expect((await run()).code).toBe(1);
  expect(Object.keys(metrics()).join()).toContain('cause="BadFile"');
  expect(await cli("status", "--check")).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/cannot be read.*dsr\.yaml/s),
  });
  expect((await cli("report", "-o", "json")).stdout).not.toMatch(/dsr/i);
  rmSync(file("dsr"));
  // As a restore leaves the log.
  await sql(
    "ALTER TABLE lapse.audit DISABLE TRIGGER USER; DELETE FROM lapse.audit WHERE position >= (SELECT max(position) - 1 FROM lapse.audit)",
  );
  const { code, stdout } = await run();
  expect([code, Object.keys(metrics()).join()]).toEqual([1, expect.stringContaining('cause="AuditGap"')]);
  expect(await cli("status", "--check")).toMatchObject({ code: 1, stdout: expect.not.stringContaining("dsr.yaml") });
  await cli(.../`lapse (audit [^`]+)`/.exec(stdout)[1].split(" "), "--by", "sam");
  expect([(await run()).code, (await cli("audit", "verify")).code]).toEqual([0, 0]);
});

test("a service on a database that has become read-only is not ready, and status says why", async () => {
  const { host, url } = await team();
  const { save, serve, cli, once, cwd } = host("service");
  save("RetentionPolicy", "events", EVENTS);
  const { get } = await serve();
  await query(
    asSuperuser(url),
    `ALTER DATABASE ${new URL(url).pathname.slice(1)} SET default_transaction_read_only = on;
     SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`,
  );
  await eventually(async () => /read-only/.test(await (await get("/readyz")).text()));
  expect(await cli("status", "--check")).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("default is read-only"),
  });
  expect((await once("--metrics-file", "lapse.prom")).code).toBe(1);
  expect(readFileSync(join(cwd, "lapse.prom"), "utf8")).toContain('cause="ReadOnly"');
  await query(
    asSuperuser(url).replace(/\/\w+$/, "/postgres"),
    `ALTER DATABASE ${new URL(url).pathname.slice(1)} RESET ALL`,
  );
  await eventually(async () => (await get("/readyz")).ok);
});
