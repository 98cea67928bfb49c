{{- /* Takes (list $ suffix). */}}
{{- define "lapse.binding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "lapse.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ include "lapse.name" (first .) }}-{{ last . }}
  validationActions: [Deny]
{{- end }}

{{- if .Values.admission.protectHolds }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "lapse.clusterMetadata" (list . "keep-holds") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [lapse.dev], apiVersions: ["*"], resources: [legalholds, retentionminimums], operations: [DELETE] }
  validations:
    - expression: has(oldObject.spec.release)
      reason: Forbidden
      message: this hold or minimum is not released. Set spec.release.reason first; deleting it would not end it
    - expression: >-
        !has(oldObject.spec.release) || !has(oldObject.status) || !has(oldObject.status.conditions) ||
        oldObject.status.conditions.exists(condition, condition.reason == 'Released')
      reason: Forbidden
      message: its release has not reached every store. Delete it once its status says Released
---
{{ include "lapse.binding" (list . "keep-holds") }}
---
# Deleting a CRD deletes its resources without asking admission.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "lapse.clusterMetadata" (list . "keep-hold-crd") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        resources: [customresourcedefinitions]
        operations: [DELETE]
  validations:
    # Not resourceNames: a request to delete a whole collection has no name.
    - expression: oldObject.metadata.name != 'legalholds.lapse.dev'
      reason: Forbidden
      message: deleting this CRD would delete every LegalHold. Release them and uninstall Lapse first
    - expression: oldObject.metadata.name != 'retentionminimums.lapse.dev'
      reason: Forbidden
      message: deleting this CRD would delete every RetentionMinimum. Release them and uninstall Lapse first
---
{{ include "lapse.binding" (list . "keep-hold-crd") }}
{{- range $kind, $suffix := dict "LegalHold" "keep-held-namespaces" "RetentionMinimum" "keep-minimum-namespaces" }}
---
# Deleting a namespace deletes the RoleBindings of those who could release its rules, and no new one can be made there.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "lapse.clusterMetadata" (list $ $suffix) | nindent 2 }}
spec:
  # A missing CRD must not stop the deletion of every namespace in the cluster. keep-holds still guards the rules.
  failurePolicy: Ignore
  paramKind: { apiVersion: lapse.dev/v1, kind: {{ $kind }} }
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE] }
  validations:
    # A hold's name is not for whoever deletes namespaces.
    - expression: has(params.spec.release)
      reason: Forbidden
      message: this namespace has a {{ $kind }} that is not released. Have it released first
    - expression: >-
        !has(params.spec.release) || !has(params.status) || !has(params.status.conditions) ||
        params.status.conditions.exists(condition, condition.reason == 'Released')
      reason: Forbidden
      message: the release of a {{ $kind }} in this namespace has not reached every store. Try again once it has
---
{{ include "lapse.binding" (list $ $suffix) }}
  # With no namespace named, these are the rules in the one that is being deleted.
  paramRef: { selector: {}, parameterNotFoundAction: Allow }
{{- end }}
{{- end }}

{{- if .Values.admission.requireRequestedBy }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "lapse.clusterMetadata" (list . "requested-by") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [lapse.dev], apiVersions: ["*"], resources: [legalholds, retentionminimums, erasurerequests], operations: [CREATE, UPDATE] }
  validations:
    - expression: >-
        object.spec.?requestedBy.orValue('') == request.userInfo.username ||
        (oldObject != null && object.spec == oldObject.spec) ||
        (oldObject != null && has(object.spec.release) && object.spec.?requestedBy == oldObject.spec.?requestedBy)
      reason: Forbidden
      messageExpression: "'spec.requestedBy must be your Kubernetes user: ' + request.userInfo.username"
    - expression: >-
        !has(object.spec.release) ||
        object.spec.release.?requestedBy.orValue('') == request.userInfo.username ||
        (oldObject != null && object.spec == oldObject.spec)
      reason: Forbidden
      messageExpression: "'spec.release.requestedBy must be your Kubernetes user: ' + request.userInfo.username"
---
{{ include "lapse.binding" (list . "requested-by") }}
{{- end }}
