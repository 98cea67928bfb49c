{{- $minutes := int .Values.sweep.maxMinutes }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "lapse.metadata" (list . "sweep") | nindent 2 }}
spec:
  schedule: {{ quote .Values.sweep.schedule }}
  suspend: {{ .Values.sweep.suspend }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    metadata:
      labels: {{- include "lapse.labels" . | nindent 8 }}
    spec:
      # The sweep stops itself first. This ends one that hangs, which would otherwise forbid all that follow.
      activeDeadlineSeconds: {{ mul (add $minutes 3) 60 }}
      backoffLimit: 1
      template: {{- include "lapse.pod" (dict "root" . "component" "sweep" "command" (list "lapse" "sweep" "--max-duration" (printf "%dm" $minutes))
        "overrides" (list .Values.sweep) "settings" "settings" "keyring" true "job" true) | nindent 8 }}
