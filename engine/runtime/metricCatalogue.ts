type MetricType = "counter" | "gauge" | "histogram";

type Define<Type> = <const Names extends readonly string[]>(
  labels: Names,
  help: string,
) => { type: Type; labels: Names; help: string };

function metricOf<Type extends MetricType>(type: Type): Define<Type> {
  return (labels, help) => ({ type, labels, help });
}

const counter = metricOf("counter");
const gauge = metricOf("gauge");
const histogram = metricOf("histogram");

// Prometheus adds a `namespace` label of its own, for the Pod. The namespace's would be renamed, so it is `tenant`.
const POLICY = ["store", "tenant", "policy"] as const;

/** Every metric, by its Prometheus name. Alerts, the dashboard and the manual are checked against this list. */
export const METRICS = {
  lapse_expiry_lag_seconds: histogram(["store", "source"], "From destroyable to destroyed, with the key shredded."),
  lapse_destroyed_total: counter(POLICY, "Records destroyed."),
  lapse_batch_seconds: histogram(["store", "source"], "Duration of a reaper's batch."),
  lapse_clock_vetoes_total: counter(
    ["store"],
    "Batches refused because the database's clock is ahead of the worker's.",
  ),
  lapse_loop_failures_total: counter(["loop"], "Rounds of a background loop that failed."),
  lapse_purge_lag_seconds: histogram(["target"], "From a purge being owed to its success."),
  lapse_purge_failures_total: counter(["target"], "Purge attempts that failed."),
  lapse_device_purge_seconds: histogram([], "From a message's deadline to a device's acknowledged purge."),
  lapse_live_connections: gauge([], "Open sync WebSockets on this replica."),
  lapse_http_request_seconds: histogram(["route", "status"], "Duration of API requests."),

  lapse_leader: gauge([], "1 on the leading operator, which alone reports the gauges below."),
  lapse_problems: gauge(
    [...POLICY, "cause", "reason", "severity"],
    "The problems that `lapse status` lists. A label that does not apply is empty.",
  ),
  lapse_oldest_overdue_seconds: gauge(
    POLICY,
    "How long the oldest destroyable record has waited. Rises when workers are dead.",
  ),
  lapse_lag_objective_seconds: gauge([], "The lag objective."),
  lapse_due_records: gauge(POLICY, "Records that are destroyable and not yet destroyed."),
  lapse_held_records: gauge(POLICY, "Records past their deadline that a hold preserves."),
  lapse_blocked_records: gauge([...POLICY, "cause"], "Table rows that cannot be deleted, by cause."),
  lapse_forecast_records: gauge([...POLICY, "within"], "Records that fall due within 5m, 1h or 24h."),
  lapse_policy_ready: gauge(["tenant", "policy", "reason"], "1 if the policy is Ready, else 0."),
  lapse_policy_on_time: gauge(["tenant", "policy", "reason"], "1 if the policy is OnTime, else 0."),
  lapse_hold_active: gauge(
    ["tenant", "hold"],
    "1 if an unreleased hold is Active, else 0. The label hold is always the resource's uid, never its name.",
  ),
  lapse_hold_complete: gauge(["tenant", "hold"], "0 while a table policy has no column for the hold's subjects."),
  lapse_hold_protected: gauge(
    ["tenant", "hold"],
    "0 while the application can change rows that the hold covers without their being copied.",
  ),
  lapse_minimum_active: gauge(["tenant", "minimum"], "1 if an unreleased minimum is Active, else 0."),
  lapse_map_ready: gauge(["tenant", "map"], "1 if the DataMap is in force and fits its tables, else 0."),
  lapse_map_unmapped_tables: gauge(
    ["tenant", "map"],
    "Tables that look personal, and that the DataMap leaves out. At most 50.",
  ),
  lapse_erasure_open_seconds: gauge(
    ["tenant", "erasure", "waits_on"],
    "The age of an erasure request that is not complete, by its uid. It waits on an obligation, or on work.",
  ),
  lapse_erasures_reappeared: gauge(["tenant"], "Complete erasure requests whose rows are back in their tables."),
  lapse_hold_orphaned: gauge(["tenant", "hold"], "1 for a hold in force whose resource is gone or being deleted."),
  lapse_store_up: gauge(["store"], "1 if the store answers."),
  lapse_rules_confirmed: gauge(
    ["store"],
    "0 while the store, or a namespace in it, destroys nothing because it may have lost a hold.",
  ),
  lapse_paused: gauge(["store", "tenant"], "1 while `lapse pause` is on. The tenant is * for the whole store."),
  lapse_clock_skew_seconds: gauge(["store"], "The database's clock less the operator's."),
  lapse_replica_lag_seconds: gauge(["store"], "Replay lag of the store's slowest replica. Needs pg_monitor."),
  lapse_last_list_age_seconds: gauge([], "Time since the last full list of policies and holds."),
  lapse_crds_current: gauge([], "0 if the installed CRDs lack fields that this operator knows."),
  lapse_keyring_ok: gauge([], "0 if the keyring is missing, is not the stores' own, or lacks an epoch in use."),
  lapse_sweep_findings: gauge(["store", "kind"], "What the last sweep had to mend."),
  lapse_sweep_age_seconds: gauge(["store"], "Time since the last sweep ended, or since the store was made."),
  lapse_purge_oldest_seconds: gauge(["store", "target"], "Age of the oldest unpaid tombstone."),
  lapse_purge_dead_letters: gauge(
    ["store", "target"],
    "Tombstones that have failed ten times, and are now tried hourly.",
  ),
  lapse_workers_wanted: gauge(["fleet"], "Replicas that the scaling plan wants. Usable by KEDA or an HPA."),
  lapse_workers_ready: gauge(["fleet"], "Replicas that are ready."),
  lapse_worker_capacity: gauge(["fleet"], "Measured records a second for one worker."),
  lapse_database_limited: gauge(["fleet"], "1 while the database, not the fleet, limits the rate."),

  lapse_last_run_timestamp_seconds: gauge(
    [],
    "Only in the file of `lapse run --metrics-file`: when the last run ended.",
  ),
  lapse_last_good_run_timestamp_seconds: gauge(
    [],
    "The same for the last run that exited with 0. It is 0 if none has.",
  ),
};

type Catalogue = typeof METRICS;

export type MetricName<Type extends MetricType> = {
  [Name in keyof Catalogue]: Catalogue[Name]["type"] extends Type ? Name : never;
}[keyof Catalogue];

export type Labels<Name extends keyof Catalogue> = Record<Catalogue[Name]["labels"][number], string>;
