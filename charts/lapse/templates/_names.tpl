{{/* The prefix of every name. Short enough that a fleet's Deployment and the sweep's Jobs still fit in a label. */}}
{{- define "lapse.name" -}}
{{- ternary .Release.Name (printf "%s-lapse" .Release.Name) (contains "lapse" .Release.Name) | trunc 34 | trimSuffix "-" -}}
{{- end }}

{{/* Takes (list $ fleetName). */}}
{{- define "lapse.fleetName" -}}
{{- $fleet := index . 1 -}}
{{ include "lapse.name" (first .) }}-worker{{ if ne $fleet "default" }}-{{ $fleet }}{{ end }}
{{- end }}

{{- define "lapse.selector" -}}
app.kubernetes.io/name: lapse
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "lapse.labels" -}}
{{ include "lapse.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- with .Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes (list $ suffix), and perhaps further labels, which replace common ones. */}}
{{- define "lapse.clusterMetadata" -}}
name: {{ include "lapse.name" (first .) }}{{ with index . 1 }}-{{ . }}{{ end }}
{{- $own := ternary (last .) (dict) (gt (len .) 2) }}
labels: {{- merge (dict) ($own | default dict) (include "lapse.labels" (first .) | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{/* Takes the same. It ends inside `labels`, so that a caller can add some. */}}
{{- define "lapse.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "lapse.clusterMetadata" . }}
{{- end }}

{{/*
The annotations of a hook. Takes a weight from 0 to 3. A rollback runs no hook, so it takes neither the CRDs nor the schema back.
Argo CD would make these PreSync hooks, which run before a database or a Secret of the same Application can exist.
*/}}
{{- define "lapse.hook" -}}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  argocd.argoproj.io/hook: Sync
  argocd.argoproj.io/sync-wave: {{ sub . 4 | quote }}
  argocd.argoproj.io/hook-delete-policy: BeforeHookCreation,HookSucceeded
{{- end }}

{{/* Non-empty if the API runs. */}}
{{- define "lapse.hasApi" -}}
{{- if and .Values.api.enabled (or .Values.auth .Values.keys) }}true{{ end }}
{{- end }}
