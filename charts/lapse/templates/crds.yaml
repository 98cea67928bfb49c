{{- /* Helm installs crds/ and never upgrades it. The right to change a CRD lasts only as long as this hook. */}}
{{- if .Values.crds.upgrade }}
{{- $name := include "lapse.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "lapse.metadata" (list . "crds") | nindent 2 }}
  {{- include "lapse.hook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lapse.clusterMetadata" (list . "crds") | nindent 2 }}
  {{- include "lapse.hook" 0 | nindent 2 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ include "lapse.kinds.crds" . }}
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "lapse.clusterMetadata" (list . "crds") | nindent 2 }}
  {{- include "lapse.hook" 0 | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-crds }
subjects: [{ kind: ServiceAccount, name: {{ $name }}-crds, namespace: {{ quote .Release.Namespace }} }]
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "lapse.metadata" (list . "crds") | nindent 2 }}
  {{- include "lapse.hook" 1 | nindent 2 }}
spec:
  activeDeadlineSeconds: 300
  backoffLimit: 4
  template: {{- include "lapse.pod" (dict "root" . "component" "crds" "command" (list "lapse" "crds" "--apply")
    "overrides" (list .Values.migrate .Values.crds) "account" "crds" "job" true) | nindent 4 }}
{{- end }}
