{{- $operator := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1" -}}
{{- $monitor := .Values.serviceMonitor -}}
{{- if and $operator $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "tenon.metadata" (dict "root" . "labels" $monitor.additionalLabels) }}
spec:
  namespaceSelector:
    matchNames: [{{ .Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- include "tenon.selector" . | nindent 6 }}
  {{- include "tenon.present" (pick $monitor "sampleLimit") | nindent 2 }}
  endpoints:
    {{- $endpoint := include "tenon.present" (pick $monitor "relabelings" "metricRelabelings") | fromYaml }}
    - {{- merge (deepCopy ($monitor.endpointConfig | default dict)) $endpoint (dict "port" "http-metrics" "path" "/metrics") | toYaml | nindent 6 }}
{{- end }}
{{- if and $operator .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "tenon.metadata" (dict "root" . "labels" .Values.prometheusRule.additionalLabels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "tenon.metadata" (dict "root" . "suffix" "-dashboard" "labels" .Values.grafanaDashboard.labels) }}
data:
  tenon.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
