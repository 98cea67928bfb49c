{{- /* Generated from operator/kinds/ by `make generate`. */}}
{{- define "lapse.kinds.all" }}[datamaps, retentionpolicies, legalholds, retentionminimums, erasurerequests]{{ end }}
{{- define "lapse.kinds.status" }}[datamaps/status, retentionpolicies/status, legalholds/status, retentionminimums/status, erasurerequests/status]{{ end }}
{{- define "lapse.kinds.crds" }}[datamaps.lapse.dev, retentionpolicies.lapse.dev, legalholds.lapse.dev, retentionminimums.lapse.dev, erasurerequests.lapse.dev]{{ end }}
{{- define "lapse.kinds.authorWrites" }}[datamaps, retentionpolicies]{{ end }}
{{- define "lapse.kinds.authorReads" }}[retentionminimums]{{ end }}
{{- define "lapse.kinds.complianceWrites" }}[legalholds, retentionminimums, erasurerequests]{{ end }}
{{- define "lapse.kinds.complianceReads" }}[datamaps, retentionpolicies]{{ end }}
