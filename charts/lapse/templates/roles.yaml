{{- /* For people. Bind them in a tenant's namespace. An author cannot see holds, since a hold's existence is a secret. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lapse.clusterMetadata" (list . "policy-author") | nindent 2 }}
rules:
  - apiGroups: [lapse.dev]
    resources: {{ include "lapse.kinds.authorWrites" . }}
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [lapse.dev]
    resources: {{ include "lapse.kinds.authorReads" . }}
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lapse.clusterMetadata" (list . "compliance") | nindent 2 }}
rules:
  - apiGroups: [lapse.dev]
    resources: {{ include "lapse.kinds.complianceWrites" . }}
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [lapse.dev]
    resources: {{ include "lapse.kinds.complianceReads" . }}
    verbs: [get, list, watch]
