{{- $controller := .Values.controller -}}
{{- if eq (int $controller.metrics.port) (int $controller.healthProbe.port) -}}
{{- fail "controller.metrics.port and controller.healthProbe.port must differ." -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "tenon.metadata" (dict "root" .) }}
spec:
  replicas: {{ .Values.replicas }}
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  strategy:
    {{- include "tenon.strategy" . | nindent 4 }}
  selector:
    matchLabels:
      {{- include "tenon.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tenon.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- include "tenon.present" (dict "annotations" .Values.podAnnotations) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "tenon.serviceAccount" . | quote }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      {{- include "tenon.present" (pick .Values
        "dnsConfig" "dnsPolicy" "hostNetwork" "imagePullSecrets" "initContainers" "nodeSelector"
        "priorityClassName" "schedulerName" "terminationGracePeriodSeconds" "tolerations") | nindent 6 }}
      {{- include "tenon.present" (dict "securityContext" .Values.podSecurityContext "volumes" .Values.extraVolumes) | nindent 6 }}
      {{- include "tenon.placement" . | nindent 6 }}
      containers:
        - name: {{ $controller.containerName | default "controller" | quote }}
          image: {{ include "tenon.image" . | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [controller]
          env:
            {{- include "tenon.env" . | nindent 12 }}
          ports:
            {{- range $name, $port := dict "http" $controller.healthProbe.port "http-metrics" $controller.metrics.port }}
            - name: {{ $name }}
              containerPort: {{ $port }}
              {{- if $.Values.hostNetwork }}
              hostPort: {{ $port }}
              {{- end }}
              protocol: TCP
            {{- end }}
          # Both answer from the first moment and never wait on the cloud, so neither needs a delay.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          # Why it stopped, a taken port for one, then shows in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          {{- $security := dict
            "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL")) "readOnlyRootFilesystem" true
            "runAsGroup" 65532 "runAsNonRoot" true "runAsUser" 65532 }}
          {{- range $key, $value := $controller.securityContext }}
          {{- /* Karpenter's values file holds empty profiles, which the API server refuses. */}}
          {{- if or $value (not (kindIs "map" $value)) }}{{ $_ := set $security $key $value }}{{ end }}
          {{- end }}
          {{- include "tenon.present" (dict
            "envFrom" $controller.envFrom "resources" $controller.resources
            "securityContext" $security "volumeMounts" $controller.extraVolumeMounts) | nindent 10 }}
        {{- range $controller.sidecarContainer }}
        {{- $mounts := concat (.volumeMounts | default list) ($controller.extraVolumeMounts | default list) ($controller.sidecarVolumeMounts | default list) }}
        - {{- include "tenon.present" (set (deepCopy .) "volumeMounts" $mounts) | nindent 10 }}
        {{- end }}
