# Each alert has an entry in docs/runbook.md, and docs/reference/problems.md has the causes of lapse_problems.
# Gauges are aggregated, so that a change of leader restarts no `for`.
groups:
  - name: lapse-expiry
    rules:
      - alert: LapseExpiryLate
        expr: max by (store, tenant, policy) (lapse_problems{cause=~"Late|RateLimited|MissedHours"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Records of {{ $labels.tenant }}/{{ $labels.policy }} in {{ $labels.store }} are overdue."
      - alert: LapseRowsBlocked
        expr: max by (store, tenant, policy) (lapse_problems{cause="Blocked"}) > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "Overdue rows of {{ $labels.tenant }}/{{ $labels.policy }} cannot be deleted."
      - alert: LapseExpiryLagHigh
        expr: >-
          histogram_quantile(0.99, sum by (store, le) (rate(lapse_expiry_lag_seconds_bucket[5m])))
          > scalar(max(lapse_lag_objective_seconds))
          unless max by (store) (lapse_problems{cause="CatchingUp"})
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "More than 1% of records in {{ $labels.store }} go later than the objective."
      - alert: LapsePolicyNotReady
        expr: max by (tenant, policy, reason) (lapse_problems{cause=~"Refused|AwaitingApproval"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The policy {{ $labels.tenant }}/{{ $labels.policy }} is not in force: {{ $labels.reason }}."
      - alert: LapsePolicyStopped
        expr: max by (tenant, policy, reason) (lapse_problems{cause=~"Stopped|SchemaStopped"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The policy {{ $labels.tenant }}/{{ $labels.policy }} is in force, and deletes nothing: {{ $labels.reason }}."
      - alert: LapsePolicySuspended
        expr: max by (tenant, policy) (lapse_problems{cause="Suspended"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The policy {{ $labels.tenant }}/{{ $labels.policy }} is suspended, and destroys nothing."
      - alert: LapseBreakerTripped
        expr: max by (tenant, policy) (lapse_problems{cause="BreakerTripped"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "The policy {{ $labels.tenant }}/{{ $labels.policy }} reached guard.maxPerHour, and has stopped."
      - alert: LapsePaused
        expr: max by (store, tenant) (lapse_problems{cause="Paused"}) > 0
        labels: { severity: warning }
        annotations:
          summary: "Destruction is paused for {{ $labels.tenant }} in {{ $labels.store }}."
      - alert: LapseNamespaceStopped
        expr: max by (store, tenant) (lapse_problems{cause="NamespaceStopped"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Nothing is destroyed for {{ $labels.tenant }} until a hold or a minimum is in place."
      - alert: LapseFleetBelowPlan
        expr: max by (fleet) (lapse_workers_ready) < max by (fleet) (lapse_workers_wanted)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.fleet }} has fewer ready workers than the plan wants."
      - alert: LapseDatabaseLimited
        expr: max by (fleet) (lapse_database_limited) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The database, not {{ $labels.fleet }}, limits the rate of expiry."
      - alert: LapseSweepKeepsFindingWork
        expr: sum by (store) (max by (store, kind) (lapse_sweep_findings)) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Every sweep of {{ $labels.store }} for an hour had something to mend."
      - alert: LapseSweepNotRunning
        expr: max by (store) (lapse_sweep_age_seconds) > 2 * 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No sweep of {{ $labels.store }} has ended for two hours."
      - alert: LapsePurgeFailing
        expr: max by (store) (lapse_problems{cause="PurgeFailing"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A purge target keeps failing for {{ $labels.store }}."
      - alert: LapseArchiveFailing
        expr: max by (tenant, policy) (lapse_problems{cause="ArchiveFailing"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The archive of {{ $labels.tenant }}/{{ $labels.policy }} cannot be written, read or cleared."
      - alert: LapsePurgeLate
        expr: max by (store, target) (lapse_purge_oldest_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Copies in {{ $labels.target }} have outlived their records in {{ $labels.store }} by 15 minutes."
      - alert: LapsePurgeDeadLetters
        expr: max by (store, target) (lapse_purge_dead_letters) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Purges from {{ $labels.store }} to {{ $labels.target }} keep failing."

  - name: lapse-holds
    rules:
      - alert: LapseHoldNotActive
        expr: min by (tenant, hold) (lapse_hold_active) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The hold with uid {{ $labels.hold }} in {{ $labels.tenant }} is not in force in every store."
      - alert: LapseHoldIncomplete
        expr: min by (tenant, hold) (lapse_hold_complete) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The hold with uid {{ $labels.hold }} in {{ $labels.tenant }} cannot reach a table that goes on expiring."
      - alert: LapseHoldOrphaned
        expr: max by (tenant, hold) (lapse_hold_orphaned) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The hold with uid {{ $labels.hold }} in {{ $labels.tenant }} is in force, and its resource is gone."
      - alert: LapseMinimumNotActive
        expr: min by (tenant, minimum) (lapse_minimum_active) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The minimum {{ $labels.tenant }}/{{ $labels.minimum }} is not in force as it is written."
      - alert: LapseMapIncomplete
        expr: min by (tenant, map) (lapse_map_ready) == 0 or max by (tenant, map) (lapse_map_unmapped_tables) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The DataMap {{ $labels.tenant }}/{{ $labels.map }} is not in force, or leaves out a table that looks personal."
      - alert: LapseErasureStuck
        expr: max by (tenant, reason) (lapse_problems{cause="ErasureStuck"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "An erasure request in {{ $labels.tenant }} cannot go on: {{ $labels.reason }}."
      - alert: LapseErasureOverdue
        expr: >-
          max by (tenant, erasure) (lapse_erasure_open_seconds{waits_on="work"}) > 25 * 86400
          or on (tenant) max by (tenant) (lapse_problems{cause="ErasureOverdue"}) > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "The erasure request with uid {{ $labels.erasure }} in {{ $labels.tenant }} is 25 days old, and has records left that no obligation keeps."
      - alert: LapseErasureReappeared
        expr: max by (tenant) (lapse_problems{cause="ErasureReappeared"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Rows that were erased on request are back in {{ $labels.tenant }}."

  - name: lapse-installation
    rules:
      - alert: LapseNoLeader
        expr: absent(lapse_leader == 1)
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No operator leads, so new holds do not take effect and other alerts are blind.
      - alert: LapseWatchStale
        expr: max(lapse_last_list_age_seconds) > 180
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The operator cannot list policies and holds, so it may be missing a new one.
      - alert: LapseManifestInvalid
        expr: max by (cause) (lapse_problems{cause="BadFile"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A file in the folder cannot be read, so nothing is destroyed."
      - alert: LapseCrdsOutdated
        expr: min(lapse_crds_current) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The installed CRDs drop fields that the operator knows.
      - alert: LapseStoreDown
        expr: max by (store) (lapse_problems{cause=~"StoreDown|ReadOnly"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The store {{ $labels.store }} does not answer, or takes no writes."
      - alert: LapseRulesUnconfirmed
        expr: max by (store) (lapse_problems{cause="Unconfirmed"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The store {{ $labels.store }} destroys nothing until its rules are confirmed."
      - alert: LapseKeyringBroken
        expr: max(lapse_problems{cause="NoKeyring"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The keyring is missing, is another installation's, or lacks a key in use.
      - alert: LapseAuditGap
        expr: max by (store) (lapse_problems{cause="AuditGap"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The audit log of {{ $labels.store }} has lost its end."
      - alert: LapseClockSkew
        expr: >-
          max by (store) (abs(lapse_clock_skew_seconds)) > 5
          or max by (store) (lapse_problems{cause="ClockSkew"}) > 0
          or sum by (store) (increase(lapse_clock_vetoes_total[5m])) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The clock of {{ $labels.store }} disagrees with the cluster's."
