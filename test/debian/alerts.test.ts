import { spawnSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { stringify } from "yaml";
import { alertRules, CHART, dashboardQueries } from "../chart/render.ts";
import { scratchFolder } from "../support/processes.ts";

const folder = scratchFolder("alerts");
afterAll(() => rmSync(folder, { recursive: true }));

function promtool(command: string, content: object) {
  const file = join(folder, "input.yaml");
  writeFileSync(file, stringify(content));
  const { status, stdout, stderr, error } = spawnSync("promtool", [command, "rules", file], { encoding: "utf8" });
  expect(status, `${error ?? ""}${stdout}${stderr}`).toBe(0);
}

/** A value for every minute: a level, or `+n` for a counter. */
type Levels = Record<string, number | string>;

const POLICY = '{store="eu",tenant="chat",policy="default"}';
const HOLD = '{tenant="chat",hold="case-1"}';
const MINIMUM = '{tenant="chat",minimum="tax"}';
const erasureAge = (waitsOn: string) => `lapse_erasure_open_seconds{tenant="chat",erasure="1",waits_on="${waitsOn}"}`;
const bucket = (le: string) => `lapse_expiry_lag_seconds_bucket{store="eu",le="${le}"}`;

const HEALTHY: Levels = {
  lapse_leader: 1,
  lapse_lag_objective_seconds: 10,
  [`lapse_oldest_overdue_seconds${POLICY}`]: 9,
  [bucket("5")]: "+995",
  [bucket("60")]: "+1000",
  [bucket("+Inf")]: "+1000",
  'lapse_policy_ready{tenant="chat",policy="default",reason="InForce"}': 1,
  'lapse_policy_ready{tenant="chat",policy="trial",reason="DryRun"}': 0,
  'lapse_policy_on_time{tenant="chat",policy="trial",reason="NotInForce"}': 0,
  'lapse_paused{store="eu",tenant="*"}': 0,
  'lapse_workers_ready{fleet="w"}': 3,
  'lapse_workers_wanted{fleet="w"}': 3,
  'lapse_database_limited{fleet="w"}': 0,
  'lapse_sweep_findings{store="eu",kind="overdue"}': 0,
  'lapse_sweep_age_seconds{store="eu"}': 1500,
  'lapse_purge_oldest_seconds{store="eu",target="search"}': 30,
  'lapse_purge_dead_letters{store="eu",target="search"}': 0,
  [`lapse_hold_active${HOLD}`]: 1,
  [`lapse_hold_complete${HOLD}`]: 1,
  [`lapse_hold_orphaned${HOLD}`]: 0,
  [`lapse_minimum_active${MINIMUM}`]: 1,
  [erasureAge("work")]: 24 * 86_400,
  [erasureAge("obligation")]: 400 * 86_400,
  lapse_last_list_age_seconds: 30,
  lapse_crds_current: 1,
  'lapse_store_up{store="eu"}': 1,
  'lapse_rules_confirmed{store="eu"}': 1,
  lapse_keyring_ok: 1,
  'lapse_clock_skew_seconds{store="eu"}': 0.2,
  'lapse_clock_vetoes_total{store="eu"}': 4,
};

const FAULTS: [alert: string, minutesToFire: number, fault: Levels][] = [
  ["LapseExpiryLate", 5, { [`lapse_oldest_overdue_seconds${POLICY}`]: 11 }],
  ["LapseExpiryLagHigh", 16, { [bucket("5")]: "+900" }],
  ["LapsePolicyNotReady", 15, { 'lapse_policy_ready{tenant="chat",policy="new",reason="AwaitingApproval"}': 0 }],
  ["LapsePolicyStopped", 15, { 'lapse_policy_on_time{tenant="chat",policy="rows",reason="HoldReliesOnPolicy"}': 0 }],
  ["LapseBreakerTripped", 0, { 'lapse_policy_on_time{tenant="chat",policy="rows",reason="BreakerTripped"}': 0 }],
  ["LapsePaused", 0, { 'lapse_paused{store="eu",tenant="*"}': 1 }],
  ["LapseFleetBelowPlan", 10, { 'lapse_workers_ready{fleet="w"}': 2 }],
  ["LapseDatabaseLimited", 15, { 'lapse_database_limited{fleet="w"}': 1 }],
  ["LapseSweepKeepsFindingWork", 60, { 'lapse_sweep_findings{store="eu",kind="overdue"}': 1 }],
  ["LapseSweepNotRunning", 5, { 'lapse_sweep_age_seconds{store="eu"}': 7300 }],
  ["LapsePurgeLate", 5, { 'lapse_purge_oldest_seconds{store="eu",target="search"}': 1000 }],
  ["LapsePurgeDeadLetters", 5, { 'lapse_purge_dead_letters{store="eu",target="search"}': 1 }],
  ["LapseHoldNotActive", 2, { [`lapse_hold_active${HOLD}`]: 0 }],
  ["LapseHoldIncomplete", 2, { [`lapse_hold_complete${HOLD}`]: 0 }],
  ["LapseHoldOrphaned", 2, { [`lapse_hold_orphaned${HOLD}`]: 1 }],
  ["LapseMinimumNotActive", 2, { [`lapse_minimum_active${MINIMUM}`]: 0 }],
  ["LapseMapIncomplete", 15, { 'lapse_map_ready{tenant="chat",map="shop"}': 0 }],
  ["LapseMapIncomplete", 15, { 'lapse_map_unmapped_tables{tenant="chat",map="shop"}': 1 }],
  ["LapseErasureOverdue", 15, { [erasureAge("work")]: 26 * 86_400 }],
  ["LapseErasureReappeared", 2, { 'lapse_erasures_reappeared{tenant="chat"}': 1 }],
  ["LapseNoLeader", 3, { lapse_leader: 0 }],
  ["LapseNoLeader", 3, { lapse_leader: "_" }],
  ["LapseWatchStale", 2, { lapse_last_list_age_seconds: 200 }],
  ["LapseCrdsOutdated", 5, { lapse_crds_current: 0 }],
  ["LapseStoreDown", 2, { 'lapse_store_up{store="eu"}': 0, 'lapse_rules_confirmed{store="eu"}': 0 }],
  ["LapseRulesUnconfirmed", 2, { 'lapse_rules_confirmed{store="eu"}': 0 }],
  ["LapseKeyringBroken", 2, { lapse_keyring_ok: 0 }],
  ["LapseClockSkew", 2, { 'lapse_clock_skew_seconds{store="eu"}': -30 }],
  ["LapseClockSkew", 3, { 'lapse_clock_vetoes_total{store="eu"}': "+5" }],
];

function expectFiring(levels: Levels, alertsByMinute: [minute: number, alerts: string[]][]) {
  const input_series = Object.entries(levels).map(([series, level]) => ({
    series,
    values: typeof level === "number" ? `${level}+0x90` : level === "_" ? "_x90" : `0${level}x90`,
  }));
  const promql_expr_test = alertsByMinute.map(([minute, alerts]) => ({
    expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
    eval_time: `${minute}m`,
    exp_samples: alerts.map((alert) => ({ labels: `{alertname="${alert}"}`, value: 1 })),
  }));
  const tests = [{ interval: "1m", input_series, promql_expr_test }];
  promtool("test", { rule_files: [join(CHART, "files/alerts.yaml")], evaluation_interval: "1m", tests });
}

test("a healthy installation raises no alert", () => {
  expectFiring(HEALTHY, [[80, []]]);
});

test.each(FAULTS)("%s fires alone, after %i minutes of its fault and no sooner", (alert, minutes, fault) => {
  const before: [number, string[]][] = minutes > 0 ? [[minutes - 1, []]] : [];
  expectFiring({ ...HEALTHY, ...fault }, [...before, [minutes, [alert]], [80, [alert]]]);
});

test("every alert has a fault above", () => {
  expect([...new Set(FAULTS.map(([alert]) => alert))]).toEqual(alertRules().map((rule) => rule.alert));
});

test("every query of the dashboard is valid PromQL", () => {
  const rules = dashboardQueries().map((query, index) => ({
    record: `panel_${index}`,
    expr: query.replaceAll("$__rate_interval", "5m"),
  }));
  promtool("check", { groups: [{ name: "dashboard", rules }] });
});
