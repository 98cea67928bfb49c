{{- /* Generated from operator/kinds/ by `make generate`. */}}
{{- define "lapse.kinds.all" }}[retentionpolicies, legalholds, retentionminimums, erasurerequests]{{ end }}
{{- define "lapse.kinds.status" }}[retentionpolicies/status, legalholds/status, retentionminimums/status, erasurerequests/status]{{ end }}
{{- define "lapse.kinds.crds" }}[retentionpolicies.lapse.dev, legalholds.lapse.dev, retentionminimums.lapse.dev, erasurerequests.lapse.dev]{{ end }}
{{- define "lapse.kinds.authorWrites" }}[retentionpolicies]{{ end }}
{{- define "lapse.kinds.authorReads" }}[retentionminimums]{{ end }}
{{- define "lapse.kinds.complianceWrites" }}[legalholds, retentionminimums, erasurerequests]{{ end }}
{{- define "lapse.kinds.complianceReads" }}[retentionpolicies]{{ end }}
