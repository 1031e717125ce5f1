apiVersion: v1
kind: Service
metadata:
  {{- include "fake-cloud.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "fake-cloud.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp}
