apiVersion: v1
kind: ConfigMap
metadata: {{- include "lapse.metadata" (list . "settings") | nindent 2 }}
data:
  lapse.yaml: | {{- include "lapse.settingsFile" . | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "lapse.metadata" (list . "") | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
