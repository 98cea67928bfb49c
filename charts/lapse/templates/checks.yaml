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
{{- if and .Values.blobs (not .Values.blobs.s3) }}
  {{- fail "blobs needs s3." }}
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
