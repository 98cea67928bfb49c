{{- if .Values.tools.enabled }}
{{- include "lapse.deployment" (dict "root" . "component" "tools" "command" (list "sleep" "infinity")
  "overrides" (list .Values.tools) "replicas" 1 "settings" "settings" "keyring" true "checkpoints" true) }}
{{- end }}
