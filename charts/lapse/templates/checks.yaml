{{- /* What values.schema.json cannot say. Renders nothing. */}}
{{- if not .Values.stores }}
  {{- fail "Lapse needs a store. Set stores.default.urlSecret to { name, key } of a Secret with a Postgres URL." }}
{{- end }}
{{- if and .Values.keys (eq (empty .Values.keys.urlSecret) (empty .Values.keys.colocate)) }}
  {{- fail "keys needs either urlSecret or colocate: true." }}
{{- end }}
{{- if and (include "lapse.hasApi" .) (not .Values.auth.issuers) (not .Values.auth.secret) }}
  {{- fail "The API would accept no token. Set auth.issuers or auth.secret, or api.enabled: false." }}
{{- end }}
{{- range .Values.auth.issuers }}
  {{- if and .namespace (hasKey . "namespaces") }}
    {{- fail (printf "The issuer %q has both namespace and namespaces. Keep one." .issuer) }}
  {{- end }}
{{- end }}
{{- range $label, $_ := .Values.commonLabels }}
  {{- if or (regexMatch "^app.kubernetes.io/(name|instance|component|version|managed-by)$" $label) (hasPrefix "lapse.dev/" $label) }}
    {{- fail (printf "commonLabels may not have %s, which Lapse sets itself." $label) }}
  {{- end }}
{{- end }}
{{- if and .Values.blobs (not .Values.blobs.s3) }}
  {{- fail "blobs needs s3." }}
{{- end }}
{{- if and .Values.keys.colocate (not (hasKey .Values.stores "default")) }}
  {{- fail "keys.colocate needs a store named default." }}
{{- end }}

{{- /* Takes (list field duration shortestInDays), and reads the duration as parseDuration does. */}}
{{- define "lapse.checkDuration" }}
  {{- $seconds := 0.0 }}
  {{- range regexFindAll "[0-9]+[a-z]" (index . 1 | default "" | lower) -1 }}
    {{- $count := regexFind "[0-9]+" . | float64 }}
    {{- if hasSuffix "y" . }}{{ $count = mulf $count 365.25 | ceil }}{{ end }}
    {{- $unit := get (dict "y" 86400 "w" 604800 "d" 86400 "h" 3600 "m" 60 "s" 1) (regexFind "[a-z]" .) }}
    {{- $seconds = mulf $count $unit | addf $seconds }}
  {{- end }}
  {{- if and (index . 1) (or (lt $seconds (mulf (last .) 86400)) (gt $seconds (mulf 365250 86400))) }}
    {{- fail (printf "%s must be from %dd to 1000y." (first .) (last .)) }}
  {{- end }}
{{- end }}
{{- include "lapse.checkDuration" (list "auditRetention" .Values.auditRetention 1) }}
{{- include "lapse.checkDuration" (list "erasureLedgerRetention" .Values.erasureLedgerRetention 1) }}
{{- include "lapse.checkDuration" (list "lagObjective" .Values.lagObjective 0) }}
{{- include "lapse.checkDuration" (list "syncHorizon" .Values.syncHorizon 0) }}
{{- include "lapse.checkDuration" (list "workers.podStartup" .Values.workers.podStartup 0) }}
{{- include "lapse.checkDuration" (list "workers.scaleDownAfter" .Values.workers.scaleDownAfter 0) }}

{{- $tags := dict }}
{{- range $name, $store := .Values.stores }}
  {{- include "lapse.checkDuration" (list (printf "stores.%s.maxReplicaLag" $name) $store.maxReplicaLag 0) }}
  {{- $tag := sha256sum $name | trunc 4 }}
  {{- with get $tags $tag }}
    {{- fail (printf "The stores %q and %q have the same tag in message ids. Give the newer one another name." . $name) }}
  {{- end }}
  {{- $_ := set $tags $tag $name }}
{{- end }}

{{- $reaped := list }}
{{- range $name, $fleet := .Values.workers.fleets }}
  {{- if gt (int ($fleet.min | default 1)) (int ($fleet.max | default 10)) }}
    {{- fail (printf "The fleet %q has a min above its max, which defaults to 10." $name) }}
  {{- end }}
  {{- if and (hasKey $fleet "stores") (not $fleet.stores) }}
    {{- fail (printf "The fleet %q has an empty list of stores. Name some, or leave it out for all." $name) }}
  {{- end }}
  {{- range $fleet.stores | default (keys $.Values.stores) }}
    {{- if not (hasKey $.Values.stores .) }}
      {{- fail (printf "The fleet %q names the store %q, which is not under stores." $name .) }}
    {{- end }}
    {{- $reaped = append $reaped . }}
  {{- end }}
{{- end }}
{{- range $name, $_ := .Values.stores }}
  {{- if not (has $name $reaped) }}
    {{- fail (printf "No fleet reaps the store %q. Add it to the stores of one under workers.fleets." $name) }}
  {{- end }}
{{- end }}
