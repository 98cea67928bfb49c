{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "lapse.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "lapse.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports: [{ port: http }]
      {{- with .apiFrom }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{ port: metrics }]
      {{- with .metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
  {{- with .egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
