{{/*
The values as Lapse's settings file, in JSON: {settings, env, authorities, passwords}. Each reference to a Secret becomes a variable
in the settings and an entry in `env`. Variables are written <<{NAME} here, so that a user's own ${ can be escaped.
*/}}
{{- define "lapse.installation" -}}
{{- $values := deepCopy .Values }}
{{- $out := dict "env" list "authorities" list "passwords" list }}
{{- $settings := dict }}
{{- range $key, $value := pick $values "stores" "keys" "auth" "blobs" "purgeTargets" "archiveTargets" "push" "telemetry" "lagObjective" "syncHorizon" "auditRetention" "erasureLedgerRetention" "logLevel" }}
  {{- if $value }}{{ $_ := set $settings $key $value }}{{ end }}
{{- end }}

{{- range $name, $store := $values.stores }}
  {{- include "lapse.database" (list $out $store (printf "store-%s" $name)) }}
{{- end }}
{{- include "lapse.database" (list $out $values.keys "keys") }}
{{- include "lapse.variable" (list $out $values.auth "secret" $values.auth.secret "auth") }}
{{- with $values.blobs.s3 }}{{ include "lapse.bucket" (list $out . "blobs") }}{{ end }}
{{- with $values.push.webhook }}{{ include "lapse.variable" (list $out . "secret" .secret "push") }}{{ end }}
{{- range $name, $target := $values.purgeTargets }}
  {{- $owner := printf "purge-%s" $name }}
  {{- with $target.webhook }}{{ include "lapse.variable" (list $out . "secret" .secret $owner) }}{{ end }}
  {{- with $target.redis }}{{ include "lapse.database" (list $out . $owner) }}{{ end }}
  {{- with $target.s3 }}{{ include "lapse.bucket" (list $out . $owner) }}{{ end }}
{{- end }}
{{- range $name, $target := $values.archiveTargets }}
  {{- with $target.s3 }}{{ include "lapse.bucket" (list $out . (printf "archive-%s" $name)) }}{{ end }}
{{- end }}

{{- $fleets := list }}
{{- range $name, $fleet := $values.workers.fleets }}
  {{- $deployment := include "lapse.fleetName" (list $ $name) }}
  {{- $fleets = append $fleets (set (pick $fleet "stores" "min" "max" "autoscale") "deployment" $deployment) }}
{{- end }}
{{- $operator := dict "namespace" .Release.Namespace "name" (include "lapse.name" .) "fleets" $fleets }}
{{- with $values.watchNamespaces }}{{ $_ := set $operator "watchNamespaces" (uniq .) }}{{ end }}
{{- $_ := set $settings "operator" (merge $operator (pick $values.workers "podStartup" "scaleDownAfter")) }}
{{- $_ := set $settings "worker" (omit $values.workers "fleets" "podStartup" "scaleDownAfter" | include "lapse.withoutPodValues" | fromJson) }}
{{- $api := omit $values.api "enabled" "replicas" "service" | include "lapse.withoutPodValues" | fromJson }}
{{- $_ := set $settings "api" (merge $api (dict "host" "<<{LAPSE_HOST}" "port" "<<{LAPSE_API_PORT}")) }}
{{- $_ := set $settings "health" (dict "host" "<<{LAPSE_HOST}" "port" "<<{LAPSE_HEALTH_PORT}") }}
{{- $_ := set $settings "keyring" (set $values.keyring "file" "/etc/lapse/keyring/keyring.json") }}
{{- toJson (set $out "settings" $settings) }}
{{- end }}

{{- define "lapse.withoutPodValues" -}}
{{- omit . "resources" "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "priorityClassName" "podLabels" "podAnnotations" "env" "envFrom" "extraVolumes" "extraVolumeMounts" "sidecars" | toJson }}
{{- end }}

{{/* Takes (list out section field secretKeyRef owner), and points the section's field at a variable. */}}
{{- define "lapse.variable" -}}
{{- $out := index . 0 }}{{ $field := index . 2 }}
{{- if index . 3 }}
  {{- $name := printf "lapse-%s-%s" (index . 4) (snakecase $field) | upper | replace "-" "_" }}
  {{- $_ := set $out "env" (append $out.env (dict "name" $name "valueFrom" (dict "secretKeyRef" (index . 3)))) }}
  {{- $_ := set (index . 1) $field (printf "<<{%s}" $name) }}
{{- end }}
{{- end }}

{{/* Takes (list out section owner). */}}
{{- define "lapse.database" -}}
{{- $out := index . 0 }}{{ $section := index . 1 }}{{ $owner := index . 2 }}
{{- include "lapse.variable" (list $out $section "url" $section.urlSecret $owner) }}
{{- with $section.caSecret }}
  {{- $source := dict "secret" (dict "name" .name "items" (list (dict "key" .key "path" (printf "%s.crt" $owner)))) }}
  {{- $_ := set $out "authorities" (append $out.authorities $source) }}
  {{- $_ := set $section "caFile" (printf "/etc/lapse/authorities/%s.crt" $owner) }}
{{- end }}
{{- /* A file and not a variable, so that a running Pod sees the Secret change. */}}
{{- with $section.passwordSecret }}
  {{- if $section.passwordFile }}{{ fail (printf "%s has both passwordSecret and passwordFile. Keep one." $owner) }}{{ end }}
  {{- $source := dict "secret" (dict "name" .name "items" (list (dict "key" .key "path" $owner))) }}
  {{- $_ := set $out "passwords" (append $out.passwords $source) }}
  {{- $_ := set $section "passwordFile" (printf "/etc/lapse/passwords/%s" $owner) }}
{{- end }}
{{- range list "urlSecret" "caSecret" "passwordSecret" }}{{ $_ := unset $section . }}{{ end }}
{{- end }}

{{/* Takes (list out section owner). */}}
{{- define "lapse.bucket" -}}
{{- $out := index . 0 }}{{ $section := index . 1 }}{{ $owner := index . 2 }}
{{- with $section.credentialsSecret }}
  {{- $id := dict "name" .name "key" (.accessKeyIdKey | default "AWS_ACCESS_KEY_ID") }}
  {{- $key := dict "name" .name "key" (.secretAccessKeyKey | default "AWS_SECRET_ACCESS_KEY") }}
  {{- include "lapse.variable" (list $out $section "accessKeyId" $id $owner) }}
  {{- include "lapse.variable" (list $out $section "secretAccessKey" $key $owner) }}
{{- end }}
{{- $_ := unset $section "credentialsSecret" }}
{{- end }}

{{- define "lapse.settingsFile" -}}
{{- (include "lapse.installation" . | fromJson).settings | toYaml | replace "${" "$${" | replace "<<{LAPSE_" "${LAPSE_" }}
{{- end }}
