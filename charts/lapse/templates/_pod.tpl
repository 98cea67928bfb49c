{{/*
Every Pod's template. Takes a dict:
  root, component   the chart's context, and the component's label
  command           what it runs
  overrides         values that replace those under `pods`, the most specific last
  labels            further labels that select it
  settings          the suffix of the ConfigMap with its settings; without one it gets no credential
  account           the suffix of a ServiceAccount of its own
  keyring, checkpoints, serves, servesApi, job
*/}}
{{- define "lapse.pod" -}}
{{- $root := .root }}
{{- $name := include "lapse.name" $root }}
{{- $installation := include "lapse.installation" $root | fromJson }}
{{- $pod := deepCopy $root.Values.pods }}
{{- range .overrides }}{{ range $key, $value := . }}{{ $_ := set $pod $key $value }}{{ end }}{{ end }}
{{- $selector := merge (include "lapse.selector" $root | fromYaml) (dict "app.kubernetes.io/component" .component) (.labels | default dict) }}

{{- $volumes := dict }}
{{- if .settings }}
  {{- $_ := set $volumes "settings" (dict "configMap" (dict "name" (printf "%s-%s" $name .settings))) }}
  {{- with $installation.authorities }}{{ $_ := set $volumes "authorities" (dict "projected" (dict "sources" .)) }}{{ end }}
  {{- with $installation.passwords }}{{ $_ := set $volumes "passwords" (dict "projected" (dict "sources" .)) }}{{ end }}
{{- end }}
{{- range $kind, $source := $root.Values.caBundle }}
  {{- $file := dict "name" $source.name "items" (list (dict "key" $source.key "path" "ca.crt")) }}
  {{- $_ := set $volumes "ca-bundle" (dict "projected" (dict "sources" (list (dict $kind $file)))) }}
{{- end }}
{{- /* Optional, since the operator makes these two after the install. */}}
{{- if .keyring }}
  {{- $_ := set $volumes "keyring" (dict "secret" (dict "secretName" $root.Values.keyring.secretName "optional" true)) }}
{{- end }}
{{- if .checkpoints }}
  {{- $_ := set $volumes "checkpoints" (dict "configMap" (dict "name" (printf "%s-checkpoints" $name) "optional" true)) }}
{{- end }}
{{- /* A proxy that is an ordinary container never exits, and so neither would a Job. */}}
{{- $mesh := ternary (dict "sidecar.istio.io/nativeSidecar" "true") (dict) (not (not .job)) -}}

metadata:
  labels: {{- merge (dict) $selector $pod.podLabels ($root.Values.commonLabels | default dict) | toYaml | nindent 4 }}
  annotations: {{- merge (dict "lapse.dev/settings" (include "lapse.settingsFile" $root | sha256sum)) $pod.podAnnotations $mesh | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ $name }}{{ with .account }}-{{ . }}{{ end }}
  automountServiceAccountToken: {{ has .component (list "operator" "crds") }}
  # A Service named lapse-api would otherwise set LAPSE_API_PORT.
  enableServiceLinks: false
  restartPolicy: {{ ternary "Never" "Always" (not (not .job)) }}
  terminationGracePeriodSeconds: {{ ternary 1 45 (eq .component "tools") }}
  {{- range $key, $value := pick $pod "securityContext" "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "priorityClassName" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  {{- if and .serves (not $pod.topologySpreadConstraints) }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector: { matchLabels: {{ toJson $selector }} }
  {{- end }}
  {{- with $root.Values.image.pullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  {{- with $pod.sidecars }}
  # With restartPolicy: Always, these start first, stop last, and let a Job end.
  initContainers:
    {{- range . }}
    - {{ merge (dict "restartPolicy" "Always") . | toJson }}
    {{- end }}
  {{- end }}
  containers:
    - name: {{ .component }}
      {{- $image := printf "%s:%s" $root.Values.image.repository ($root.Values.image.tag | default $root.Chart.AppVersion) }}
      image: {{ list $image $root.Values.image.digest | compact | join "@" | quote }}
      imagePullPolicy: {{ $root.Values.image.pullPolicy }}
      command: {{ toJson .command }}
      env:
        {{- if .settings }}
        - { name: LAPSE_CONFIG, value: /etc/lapse/settings/lapse.yaml }
        - { name: LAPSE_HOST, value: {{ quote $pod.listenAddress }} }
        - { name: LAPSE_API_PORT, value: "8080" }
        - { name: LAPSE_HEALTH_PORT, value: "9464" }
        {{- range $installation.env }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
        {{- if .checkpoints }}
        - { name: LAPSE_CHECKPOINTS, value: /etc/lapse/checkpoints }
        {{- end }}
        {{- if $root.Values.caBundle }}
        - { name: NODE_EXTRA_CA_CERTS, value: /etc/lapse/ca-bundle/ca.crt }
        {{- end }}
        {{- range $pod.env }}
        - {{ toJson . }}
        {{- end }}
      {{- with $pod.envFrom }}
      envFrom: {{ toJson . }}
      {{- end }}
      {{- if .serves }}
      ports:
        - { name: metrics, containerPort: 9464 }
        {{- if .servesApi }}
        - { name: http, containerPort: 8080 }
        {{- end }}
      startupProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 2, failureThreshold: 60 }
      livenessProbe: { httpGet: { path: /healthz, port: metrics }, timeoutSeconds: 5, failureThreshold: 6 }
      readinessProbe: { httpGet: { path: /readyz, port: metrics }, periodSeconds: 5, timeoutSeconds: 5 }
      {{- end }}
      {{- if .servesApi }}
      # Goes on serving until the Service has stopped sending to it.
      lifecycle: { preStop: { sleep: { seconds: 3 } } }
      {{- end }}
      resources: {{ toJson $pod.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: tmp, mountPath: /tmp }
        {{- range $volume, $_ := $volumes }}
        - { name: {{ $volume }}, mountPath: /etc/lapse/{{ $volume }}, readOnly: true }
        {{- end }}
        {{- range $pod.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - { name: tmp, emptyDir: {} }
    {{- range $volume, $source := $volumes }}
    - {{ set $source "name" $volume | toJson }}
    {{- end }}
    {{- range $pod.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* A Deployment and its PodDisruptionBudget. Takes the dict of lapse.pod, and perhaps `replicas` and a name's `suffix`. */}}
{{- define "lapse.deployment" -}}
{{- $template := include "lapse.pod" . }}
{{- $selector := merge (include "lapse.selector" .root | fromYaml) (dict "app.kubernetes.io/component" .component) (.labels | default dict) }}
{{- $metadata := include "lapse.metadata" (list .root (.suffix | default .component)) -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata | nindent 2 }}
    app.kubernetes.io/component: {{ .component }}
spec:
  {{- if hasKey . "replicas" }}
  replicas: {{ .replicas }}
  {{- end }}
  strategy: { type: RollingUpdate, rollingUpdate: { maxUnavailable: 0, maxSurge: 25% } }
  selector: { matchLabels: {{ toJson $selector }} }
  template: {{- $template | nindent 4 }}
{{- if .serves }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: { matchLabels: {{ toJson $selector }} }
{{- end }}
{{- end }}
