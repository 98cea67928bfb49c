import { expect, test } from "vitest";
import { CAUSES } from "../../engine/reports/diagnosis/causes.ts";
import { alertRules, dashboardQueries } from "../chart/render.ts";
import { expectFiring, type Levels, promtool } from "./promtool.ts";

const problem = (cause: string) => ({ [`lapse_problems{store="eu",tenant="chat",policy="rows",cause="${cause}"}`]: 1 });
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
  ["LapseExpiryLate", 5, problem("Late")],
  ["LapseRowsBlocked", 15, problem("Blocked")],
  ["LapseExpiryLagHigh", 16, { [bucket("5")]: "+900" }],
  ["LapsePolicyNotReady", 15, problem("AwaitingApproval")],
  ["LapsePolicyStopped", 15, problem("Stopped")],
  ["LapsePolicySuspended", 60, problem("Suspended")],
  ["LapseBreakerTripped", 0, problem("BreakerTripped")],
  ["LapsePaused", 0, problem("Paused")],
  ["LapseNamespaceStopped", 5, problem("NamespaceStopped")],
  ["LapseFleetBelowPlan", 10, { 'lapse_workers_ready{fleet="w"}': 2 }],
  ["LapseDatabaseLimited", 15, { 'lapse_database_limited{fleet="w"}': 1 }],
  ["LapseSweepKeepsFindingWork", 60, { 'lapse_sweep_findings{store="eu",kind="overdue"}': 1 }],
  ["LapseSweepNotRunning", 5, { 'lapse_sweep_age_seconds{store="eu"}': 7300 }],
  ["LapsePurgeFailing", 15, problem("PurgeFailing")],
  ["LapseArchiveFailing", 15, problem("ArchiveFailing")],
  ["LapsePurgeLate", 5, { 'lapse_purge_oldest_seconds{store="eu",target="search"}': 1000 }],
  ["LapsePurgeDeadLetters", 5, { 'lapse_purge_dead_letters{store="eu",target="search"}': 1 }],
  ["LapseHoldNotActive", 2, { [`lapse_hold_active${HOLD}`]: 0 }],
  ["LapseHoldIncomplete", 2, { [`lapse_hold_complete${HOLD}`]: 0 }],
  ["LapseHoldOrphaned", 2, { [`lapse_hold_orphaned${HOLD}`]: 1 }],
  ["LapseMinimumNotActive", 2, { [`lapse_minimum_active${MINIMUM}`]: 0 }],
  ["LapseMapIncomplete", 15, { 'lapse_map_ready{tenant="chat",map="shop"}': 0 }],
  ["LapseMapIncomplete", 15, { 'lapse_map_unmapped_tables{tenant="chat",map="shop"}': 1 }],
  ["LapseErasureStuck", 60, problem("ErasureStuck")],
  ["LapseErasureOverdue", 15, { [erasureAge("work")]: 26 * 86_400 }],
  ["LapseErasureReappeared", 2, problem("ErasureReappeared")],
  ["LapseNoLeader", 3, { lapse_leader: 0 }],
  ["LapseNoLeader", 3, { lapse_leader: "_" }],
  ["LapseWatchStale", 2, { lapse_last_list_age_seconds: 200 }],
  ["LapseManifestInvalid", 2, problem("BadFile")],
  ["LapseCrdsOutdated", 5, { lapse_crds_current: 0 }],
  ["LapseStoreDown", 2, problem("StoreDown")],
  ["LapseRulesUnconfirmed", 2, problem("Unconfirmed")],
  ["LapseKeyringBroken", 2, problem("NoKeyring")],
  ["LapseAuditGap", 60, problem("AuditGap")],
  ["LapseClockSkew", 2, { 'lapse_clock_skew_seconds{store="eu"}': -30 }],
  ["LapseClockSkew", 3, { 'lapse_clock_vetoes_total{store="eu"}': "+5" }],
];

test("a healthy installation raises no alert", () => {
  expectFiring(HEALTHY, [[80, []]]);
});

test.each(FAULTS)("%s fires alone, after %i minutes of its fault and no sooner", (alert, minutes, fault) => {
  const before: [number, string[]][] = minutes > 0 ? [[minutes - 1, []]] : [];
  expectFiring({ ...HEALTHY, ...fault }, [...before, [minutes, [alert]], [80, [alert]]]);
});

test("every cause that leaves a due record in place raises the alert that it names, and no notice raises any", () => {
  for (const [cause, { alert, effect, severity }] of Object.entries(CAUSES))
    if (effect || severity === "notice") expectFiring({ ...HEALTHY, ...problem(cause) }, [[80, effect ? [alert] : []]]);
});

test("a first backlog pages nobody, though its records go late", () => {
  expectFiring({ ...HEALTHY, ...problem("CatchingUp"), [bucket("5")]: "+0" }, [[80, []]]);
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
