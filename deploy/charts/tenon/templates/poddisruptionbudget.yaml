apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "tenon.metadata" (dict "root" . "name" .Values.podDisruptionBudget.name) }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  # A replica that can't reach the cloud must not pin the node whose network is the cause.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tenon.selector" . | nindent 6 }}
