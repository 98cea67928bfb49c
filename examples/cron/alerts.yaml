# Prometheus alerts for `lapse run --once --metrics-file`, read by node_exporter's textfile collector.
# The times suit a cron line that runs every ten minutes.
groups:
  - name: lapse-cron
    rules:
      - alert: LapseNoGoodRun
        expr: time() - lapse_last_good_run_timestamp_seconds > 3600
        labels: { severity: critical }
        annotations:
          summary: No run has done all its work for an hour. Read its output, or run lapse status.
      - alert: LapseNoMetrics
        expr: absent(lapse_last_run_timestamp_seconds)
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: The metrics file is missing, or is not being collected.
      - alert: LapseNeedsPerson
        expr: max by (tenant, policy, cause) (lapse_problems{severity!="notice"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cause }}. Run lapse status."
