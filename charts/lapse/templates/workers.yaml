{{- /* No `replicas`: the count is the autoscaler's, and an upgrade or a rollback would reset it. */}}
{{- range $name, $fleet := .Values.workers.fleets }}
{{- $command := list "lapse" "worker" }}
{{- with $fleet.stores }}{{ $command = concat $command (list "--stores" (join "," .)) }}{{ end }}
{{- $suffix := include "lapse.fleetName" (list $ $name) | trimPrefix (printf "%s-" (include "lapse.name" $)) }}
---
{{ include "lapse.deployment" (dict "root" $ "component" "worker" "suffix" $suffix "command" $command
  "overrides" (list $.Values.workers $fleet) "labels" (dict "lapse.dev/fleet" $name) "settings" "settings" "keyring" true "serves" true) }}
{{- end }}
