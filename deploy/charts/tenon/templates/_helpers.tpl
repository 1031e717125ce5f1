{{- define "tenon.name" -}}
{{- .Values.nameOverride | default (contains "karpenter" .Release.Name | ternary "karpenter" .Chart.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "tenon.fullname" -}}
{{- $name := include "tenon.name" . -}}
{{- $derived := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "tenon.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "tenon.fullname" .) "default") -}}
{{- end -}}

{{- define "tenon.selector" -}}
app.kubernetes.io/name: {{ include "tenon.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/*
An object's metadata. Takes `root`, and optionally `name`, `suffix`, `namespace` (false for none),
`labels` and `annotations`.
*/}}
{{- define "tenon.metadata" -}}
{{- $root := .root -}}
{{- $labels := include "tenon.selector" $root | fromYaml -}}
{{- $_ := set $labels "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") -}}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
metadata:
  name: {{ .name | default (print (include "tenon.fullname" $root) (.suffix | default "")) | quote }}
  {{- with hasKey . "namespace" | ternary .namespace $root.Release.Namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- merge (dict) (.labels | default dict) ($root.Values.additionalLabels | default dict) $labels | toYaml | nindent 4 }}
  {{- with merge (dict) (.annotations | default dict) ($root.Values.additionalAnnotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{- define "tenon.image" -}}
{{- $image := .Values.controller.image -}}
{{- $repository := required "Set controller.image.repository to where you pushed the image of deploy/Dockerfile." $image.repository -}}
{{- if hasSuffix "karpenter/controller" $repository -}}
{{- fail (printf "controller.image.repository is Karpenter's image (%s). Set it to Tenon's, and clear the tag and the digest." $repository) -}}
{{- end -}}
{{- $repository }}:{{ $image.tag | default .Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end -}}
{{- end -}}

{{/* The literal value that controller.env gives the variable `name`, if any. Takes `root` and `name`. */}}
{{- define "tenon.userEnv" -}}
{{- range .root.Values.controller.env -}}
{{- if eq .name $.name }}{{ .value | default "" }}{{ end -}}
{{- end -}}
{{- end -}}

{{- define "tenon.env" -}}
{{- $settings := .Values.settings -}}
{{- $gates := list -}}
{{- range $gate, $on := $settings.featureGates -}}
{{- $gates = append $gates (printf "%s=%v" (title $gate) $on) -}}
{{- end -}}
{{- $derived := dict
  "AMI_REFRESH_INTERVAL" $settings.amiRefreshInterval
  "BATCH_IDLE_DURATION" $settings.batchIdleDuration
  "BATCH_MAX_DURATION" $settings.batchMaxDuration
  "BIND_PODS" $settings.bindPods
  "CLUSTER_CA_BUNDLE" $settings.clusterCABundle
  "CLUSTER_ENDPOINT" $settings.clusterEndpoint
  "CLUSTER_NAME" (required "Set settings.clusterName to the name of your cluster." $settings.clusterName)
  "DISABLE_CLUSTER_STATE_OBSERVABILITY" $settings.disableClusterStateObservability
  "DISABLE_DRY_RUN" $settings.disableDryRun
  "EKS_CONTROL_PLANE" $settings.eksControlPlane
  "ENABLE_ZONAL_SHIFT" $settings.enableZonalShift
  "FEATURE_GATES" (join "," $gates)
  "HEALTH_PROBE_PORT" .Values.controller.healthProbe.port
  "IGNORE_DRA_REQUESTS" $settings.ignoreDRARequests
  "INTERRUPTION_QUEUE" $settings.interruptionQueue
  "ISOLATED_VPC" $settings.isolatedVPC
  "LOG_LEVEL" .Values.logLevel
  "LOG_OUTPUT_PATHS" (join "," .Values.logOutputPaths)
  "METRICS_PORT" .Values.controller.metrics.port
  "MIN_VALUES_POLICY" $settings.minValuesPolicy
  "PREFERENCE_POLICY" $settings.preferencePolicy
  "RESERVED_ENIS" $settings.reservedENIs
  "SUBNET_REFRESH_INTERVAL" $settings.subnetRefreshInterval
  "SYSTEM_NAMESPACE" .Release.Namespace
  "TENON_CHART_VERSION" .Chart.AppVersion
  "VM_MEMORY_OVERHEAD_PERCENT" $settings.vmMemoryOverheadPercent
-}}
{{- $env := list -}}
{{- $given := dict -}}
{{- range .Values.controller.env -}}
{{- if has .name (list "METRICS_PORT" "HEALTH_PROBE_PORT") -}}
{{- fail (printf "controller.env sets %s, which the probes and the Service would not follow. Set controller.metrics.port or controller.healthProbe.port." .name) -}}
{{- end -}}
{{- $_ := set $given .name true -}}
{{- end -}}
{{- range $name, $value := $derived -}}
{{- /* false and 0 are settings too; only null and "" mean "use the default". */ -}}
{{- if not (or (hasKey $given $name) (kindIs "invalid" $value) (eq (toString $value) "")) -}}
{{- $env = append $env (dict "name" $name "value" (tpl (toString $value) $)) -}}
{{- end -}}
{{- end -}}
{{- if not (hasKey $given "POD_NAME") -}}
{{- $env = append $env (dict "name" "POD_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name"))) -}}
{{- end -}}
{{- concat $env (.Values.controller.env | default list) | toYaml -}}
{{- end -}}

{{/* The pod's affinity and topologySpreadConstraints, with this release's selector wherever none is given. */}}
{{- define "tenon.placement" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- $spread := deepCopy (.Values.topologySpreadConstraints | default list) -}}
{{- $terms := $spread -}}
{{- range compact (list $affinity.podAffinity $affinity.podAntiAffinity) -}}
{{- $terms = concat $terms (.requiredDuringSchedulingIgnoredDuringExecution | default list) -}}
{{- range .preferredDuringSchedulingIgnoredDuringExecution -}}
{{- $terms = append $terms .podAffinityTerm -}}
{{- end -}}
{{- end -}}
{{- range $terms -}}
{{- if not (hasKey . "labelSelector") -}}
{{- $_ := set . "labelSelector" (dict "matchLabels" (include "tenon.selector" $ | fromYaml)) -}}
{{- end -}}
{{- end -}}
{{- include "tenon.present" (dict "affinity" $affinity "topologySpreadConstraints" $spread) -}}
{{- end -}}

{{/*
On the host's network a new pod can't start beside the old one, whose ports it needs. An update that waits
for it would wait for ever in a cluster with no spare host, so the old pod goes first.
*/}}
{{- define "tenon.strategy" -}}
{{- $strategy := deepCopy (.Values.strategy | default dict) -}}
{{- if eq ($strategy.type | default "") "Recreate" -}}
{{- $strategy = dict "type" "Recreate" -}}
{{- else if .Values.hostNetwork -}}
{{- $strategy = dict "type" "RollingUpdate" "rollingUpdate" (dict "maxSurge" 0 "maxUnavailable" 1) -}}
{{- end -}}
{{- toYaml $strategy -}}
{{- end -}}

{{/* The entries of a map that aren't empty. */}}
{{- define "tenon.present" -}}
{{- $present := dict -}}
{{- range $key, $value := . -}}
{{- if $value }}{{ $_ := set $present $key $value }}{{ end -}}
{{- end -}}
{{- if $present }}{{ toYaml $present }}{{ end -}}
{{- end -}}

{{/* A role and its binding to the controller. Takes `root`, `suffix`, `namespace` (false for all) and `rules`. */}}
{{- define "tenon.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "tenon.metadata" . }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "tenon.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ print (include "tenon.fullname" .root) .suffix | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tenon.serviceAccount" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}
