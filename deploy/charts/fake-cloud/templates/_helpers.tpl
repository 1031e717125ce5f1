{{- define "fake-cloud.selector" -}}
app.kubernetes.io/name: fake-cloud
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "fake-cloud.metadata" -}}
name: {{ .Release.Name | quote }}
labels:
  {{- include "fake-cloud.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The files that the fake reads at its start, each named after its flag. */}}
{{- define "fake-cloud.files" -}}
{{- range $flag := list "world" "faults" -}}
{{- with get $.Values $flag }}
{{ $flag }}: {{ kindIs "string" . | ternary . (toJson .) | toJson }}
{{- end -}}
{{- end -}}
{{- end -}}
