apiVersion: v1
kind: Service
metadata: {{- include "lapse.metadata" (list . "metrics") | nindent 2 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector: {{- include "lapse.selector" . | nindent 4 }}
  ports: [{ name: metrics, port: 9464, targetPort: metrics }]

{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "lapse.metadata" (list . "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "lapse.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  podTargetLabels: [app.kubernetes.io/component]
  endpoints: [{ port: metrics, interval: {{ quote .Values.serviceMonitor.interval }} }]
{{- end }}

{{- if .Values.prometheusRule.enabled }}
{{- $alerts := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- with $runbook := .Values.prometheusRule.runbookUrl }}
  {{- range $alerts.groups }}
    {{- range .rules }}{{ $_ := set .annotations "runbook_url" (printf "%s#%s" $runbook (lower .alert)) }}{{ end }}
  {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "lapse.metadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
spec: {{- toYaml $alerts | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "lapse.metadata" (list . "dashboard" .Values.dashboard.labels) | nindent 2 }}
data:
  lapse.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
