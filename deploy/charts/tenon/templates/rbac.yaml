{{- $rules := .Files.Get "files/rbac.yaml" | fromYaml -}}
{{- if contains "karpenter" (print .Release.Name (include "tenon.name" .) (include "tenon.fullname" .)) -}}
{{- range $scope, $more := .Files.Get "files/karpenter-rbac.yaml" | fromYaml -}}
{{- $_ := set $rules $scope (concat (get $rules $scope) $more) -}}
{{- end -}}
{{- end -}}
{{- $leaseNamespace := include "tenon.userEnv" (dict "root" . "name" "LEADER_ELECTION_NAMESPACE") | default .Release.Namespace -}}
{{- with include "tenon.userEnv" (dict "root" . "name" "LEADER_ELECTION_NAME") -}}
{{- $rules = toJson $rules | replace (toJson "karpenter-leader-election") (toJson .) | fromJson -}}
{{- end -}}
{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
{{ include "tenon.metadata" (dict "root" . "name" (include "tenon.serviceAccount" .) "annotations" .Values.serviceAccount.annotations) }}
automountServiceAccountToken: false
---
{{ end -}}
{{ include "tenon.grant" (dict "root" . "suffix" "" "namespace" false "rules" (concat $rules.cluster (.Values.additionalClusterRoleRules | default list))) }}
---
{{ include "tenon.grant" (dict "root" . "suffix" "" "namespace" $leaseNamespace "rules" $rules.namespace) }}
---
{{ include "tenon.grant" (dict "root" . "suffix" "-dns" "namespace" "kube-system" "rules" $rules.kubeSystem) }}
---
# Whoever holds the built-in `admin` role across the cluster manages pools and classes, as with Karpenter.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "tenon.metadata" (dict "root" . "suffix" "-admin" "namespace" false "labels" (dict "rbac.authorization.k8s.io/aggregate-to-admin" "true")) }}
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodepools, nodepools/status, nodeclaims, nodeclaims/status]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get, list, watch, create, patch, delete]
