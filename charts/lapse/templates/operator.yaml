{{- $name := include "lapse.name" . }}
{{- include "lapse.deployment" (dict "root" . "component" "operator" "command" (list "lapse" "operator")
  "overrides" (list .Values.operator) "replicas" .Values.operator.replicas "settings" "settings" "account" "operator" "serves" true) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "lapse.metadata" (list . "operator") | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- define "lapse.operatorRules" -}}
- apiGroups: [lapse.dev]
  resources: {{ include "lapse.kinds.all" . }}
  verbs: [get, list, watch]
- apiGroups: [lapse.dev]
  resources: {{ include "lapse.kinds.status" . }}
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}
{{- range .Values.watchNamespaces | default list | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "lapse.clusterMetadata" (list $ "operator-rules") | nindent 2 }}
  namespace: {{ quote . }}
rules: {{- include "lapse.operatorRules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "lapse.clusterMetadata" (list $ "operator-rules") | nindent 2 }}
  namespace: {{ quote . }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-operator-rules }
subjects: [{ kind: ServiceAccount, name: {{ $name }}-operator, namespace: {{ quote $.Release.Namespace }} }]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lapse.clusterMetadata" (list . "operator") | nindent 2 }}
rules:
  {{- if .Values.watchNamespaces }}
  # To tell a namespace that is gone from one that it may not read.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: {{ toJson .Values.watchNamespaces }}
    verbs: [get]
  {{- else }}
  {{- include "lapse.operatorRules" . | nindent 2 }}
  {{- end }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ include "lapse.kinds.crds" . }}
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "lapse.clusterMetadata" (list . "operator") | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-operator }
subjects: [{ kind: ServiceAccount, name: {{ $name }}-operator, namespace: {{ quote .Release.Namespace }} }]
---
{{- $fleets := list }}
{{- range $fleet, $_ := .Values.workers.fleets }}{{ $fleets = append $fleets (include "lapse.fleetName" (list $ $fleet)) }}{{ end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "lapse.metadata" (list . "operator") | nindent 2 }}
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}-operator]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote .Values.keyring.secretName }}, {{ $name }}-holds-key]
    verbs: [get, update]
  # Checkpoints, and rule backups, whose names are not known ahead.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, delete]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: {{ toJson $fleets }}
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: {{ toJson $fleets }}
    verbs: [patch]
  {{- if .Values.watchNamespaces }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "lapse.metadata" (list . "operator") | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-operator }
subjects: [{ kind: ServiceAccount, name: {{ $name }}-operator, namespace: {{ quote .Release.Namespace }} }]
