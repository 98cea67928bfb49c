type Panel = [title: string, unit: string, queries: Record<string, string>];

const STORE = '{store=~"$store"}';
const quantile = (share: number, histogram: string, by: string) =>
  `histogram_quantile(${share}, sum by (le, ${by}) (rate(${histogram}[$__rate_interval])))`;

const ROWS: Record<string, Panel[]> = {
  "On time": [
    ["Expiry lag, p99", "s", { "{{store}}": quantile(0.99, `lapse_expiry_lag_seconds_bucket${STORE}`, "store") }],
    [
      "Oldest overdue record",
      "s",
      {
        "{{store}}": `max by (store) (lapse_oldest_overdue_seconds${STORE})`,
        objective: "max(lapse_lag_objective_seconds)",
      },
    ],
    ["Destroyed", "ops", { "{{tenant}}": `sum by (tenant) (rate(lapse_destroyed_total${STORE}[$__rate_interval]))` }],
  ],
  "Forecast and workers": [
    [
      "Records due",
      "short",
      {
        now: `sum(lapse_due_records${STORE})`,
        "within {{within}}": `sum by (within) (lapse_forecast_records${STORE})`,
      },
    ],
    [
      "Workers",
      "short",
      {
        "{{fleet}} wanted": "max by (fleet) (lapse_workers_wanted)",
        "{{fleet}} ready": "max by (fleet) (lapse_workers_ready)",
        "{{fleet}} limited by the database": "max by (fleet) (lapse_database_limited) > 0",
      },
    ],
    ["Capacity of one worker", "ops", { "{{fleet}}": "max by (fleet) (lapse_worker_capacity)" }],
  ],
  Kept: [
    ["Held past their deadline", "short", { "{{tenant}}": `sum by (tenant) (lapse_held_records${STORE})` }],
    [
      "Holds",
      "short",
      {
        active: "sum(lapse_hold_active)",
        inactive: "count(lapse_hold_active == 0)",
        incomplete: "count(lapse_hold_complete == 0)",
        orphaned: "sum(lapse_hold_orphaned)",
      },
    ],
    ["Blocked rows", "short", { "{{cause}}": `sum by (cause) (lapse_blocked_records${STORE})` }],
  ],
  Stores: [
    [
      "Stores that destroy nothing",
      "short",
      {
        "{{store}} down": `1 - min by (store) (lapse_store_up${STORE})`,
        "{{store}} unconfirmed": `1 - min by (store) (lapse_rules_confirmed${STORE})`,
        "{{store}} paused": `max by (store) (lapse_paused${STORE})`,
      },
    ],
    ["Replica lag", "s", { "{{store}}": `max by (store) (lapse_replica_lag_seconds${STORE})` }],
    ["Sweep findings", "short", { "{{kind}}": `sum by (kind) (lapse_sweep_findings${STORE})` }],
  ],
  "Copies and API": [
    ["Oldest unpaid purge", "s", { "{{target}}": `max by (target) (lapse_purge_oldest_seconds${STORE})` }],
    ["Purge dead letters", "short", { "{{target}}": `sum by (target) (lapse_purge_dead_letters${STORE})` }],
    ["API latency, p99", "s", { "{{route}}": quantile(0.99, "lapse_http_request_seconds_bucket", "route") }],
  ],
};

export function dashboardFile(): Record<string, string> {
  const datasource = { type: "prometheus", uid: "$datasource" };
  const panels = Object.entries(ROWS).flatMap(([row, inRow], rowIndex) => [
    { type: "row", title: row, gridPos: { x: 0, y: rowIndex * 9, w: 24, h: 1 } },
    ...inRow.map(([title, unit, queries], column) => ({
      type: "timeseries",
      title,
      datasource,
      gridPos: { x: column * 8, y: rowIndex * 9 + 1, w: 8, h: 8 },
      fieldConfig: { defaults: { unit, min: 0 }, overrides: [] },
      targets: Object.entries(queries).map(([legendFormat, expr], at) => ({ refId: "ABCD"[at], expr, legendFormat })),
    })),
  ]);
  const stores = { query: "label_values(lapse_store_up, store)", refresh: 2, multi: true, includeAll: true };
  const dashboard = {
    uid: "lapse",
    title: "Lapse",
    schemaVersion: 39,
    time: { from: "now-6h", to: "now" },
    refresh: "30s",
    templating: {
      list: [
        { name: "datasource", type: "datasource", query: "prometheus" },
        { name: "store", type: "query", datasource, ...stores },
      ],
    },
    panels: panels.map((panel, index) => ({ id: index + 1, ...panel })),
  };
  return { "charts/lapse/files/dashboard.json": `${JSON.stringify(dashboard, null, 2)}\n` };
}
