{{- $files := include "fake-cloud.files" . | fromYaml -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fake-cloud.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
data: {{ toJson $files }}
{{- with .Values.token }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "fake-cloud.metadata" $ | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
data:
  token: {{ toString . | b64enc | quote }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fake-cloud.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  # The cloud's state is this one process's memory. That is also why it has no liveness probe.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "fake-cloud.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "fake-cloud.selector" . | nindent 8 }}
      annotations:
        checksum/settings: {{ list $files .Values.token | toJson | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      # Its own Nodes run no containers.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: karpenter.sh/nodepool, operator: DoesNotExist}
      containers:
        - name: cloud
          image: {{ printf "%s:%v" (required "Set image.repository to an image of the `harness` target of deploy/Dockerfile." .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - cloud
            - --in-cluster
            - --listen=0.0.0.0:{{ .Values.service.port }}
            - --dns-listen=0.0.0.0:5353
            - --advertise={{ .Values.advertise | default "$(POD_IP)" }}
            {{- /* As a number, Helm would round a long seed. */}}
            - --seed={{ kindIs "string" .Values.seed | ternary .Values.seed (int64 .Values.seed) }}
            {{- with .Values.profile }}
            - {{ print "--profile=" . | quote }}
            {{- end }}
            {{- range $flag, $_ := $files }}
            - --{{ $flag }}=/etc/fake-cloud/{{ $flag }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- if .Values.token }}
            - name: TENON_FAKE_TOKEN
              valueFrom: {secretKeyRef: {name: {{ .Release.Name | quote }}, key: token}}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.service.port }}}
            - {name: dns, containerPort: 5353, protocol: UDP}
            - {name: dns-tcp, containerPort: 5353}
          readinessProbe:
            httpGet: {path: /_fake/health, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: files, mountPath: /etc/fake-cloud, readOnly: true}
      volumes:
        - name: files
          configMap:
            name: {{ .Release.Name | quote }}
