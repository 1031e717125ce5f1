# Each value that Karpenter's chart reads, as an installation might have set it.
additionalLabels: {team: platform}
additionalAnnotations: {owner: platform}
additionalClusterRoleRules: [{apiGroups: [""], resources: [limitranges], verbs: [get]}]
imagePullPolicy: Always
imagePullSecrets: [{name: registry}]
service: {annotations: {prometheus.io/scrape: "true"}}
serviceAccount:
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/karpenter"}
serviceMonitor:
  enabled: true
  additionalLabels: {release: prometheus}
  relabelings: [{action: labeldrop, regex: pod}]
  metricRelabelings: [{action: labeldrop, regex: owner}]
  endpointConfig: {interval: 15s}
  sampleLimit: 50000
replicas: 3
revisionHistoryLimit: 2
strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
podLabels: {tier: system}
podAnnotations: {note: "a: b # c"}
podDisruptionBudget: {name: karpenter, maxUnavailable: 50%}
podSecurityContext: {fsGroup: 1000}
priorityClassName: system-node-critical
terminationGracePeriodSeconds: 45
schedulerName: other-scheduler
dnsPolicy: ClusterFirst
dnsConfig: {options: [{name: ndots, value: "1"}]}
initContainers: [{name: prepare, image: example.com/prepare:1}]
nodeSelector: {pool: system}
affinity:
  podAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, podAffinityTerm: {topologyKey: rack}}
topologySpreadConstraints:
  - {maxSkew: 2, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {tier: system}}}
tolerations: [{key: system, operator: Exists}]
extraVolumes: [{name: shared, emptyDir: {}}, {name: own, emptyDir: {}}]
controller:
  containerName: karpenter-controller
  image: {repository: example.com/tenon, tag: "", digest: ""}
  env: [{name: AWS_REGION, value: eu-west-1}, {name: LOG_LEVEL, value: error}]
  envFrom: [{configMapRef: {name: proxy}}]
  securityContext: {appArmorProfile: {}, seLinuxOptions: {level: "s0:c1"}, seccompProfile: {}}
  resources: {requests: {cpu: 1, memory: 1Gi}, limits: {memory: 1Gi}}
  extraVolumeMounts: [{name: shared, mountPath: /shared}]
  sidecarContainer: [{name: agent, image: example.com/agent:1}]
  sidecarVolumeMounts: [{name: own, mountPath: /own}]
  metrics: {port: 9090}
  healthProbe: {port: 9091}
logLevel: debug
logOutputPaths: [stdout, stderr]
logErrorOutputPaths: [stderr]
settings:
  batchMaxDuration: 20s
  batchIdleDuration: 2s
  preferencePolicy: Ignore
  minValuesPolicy: BestEffort
  clusterCABundle: Y2E=
  clusterName: "{{ .Release.Name }}-production"
  clusterEndpoint: https://api.example.com
  isolatedVPC: true
  eksControlPlane: true
  vmMemoryOverheadPercent: 0
  interruptionQueue: production
  enableZonalShift: true
  reservedENIs: "1"
  ignoreDRARequests: false
  disableClusterStateObservability: true
  disableDryRun: true
  amiRefreshInterval: 5m
  subnetRefreshInterval: 2m
  featureGates:
    nodeRepair: true
    nodeOverlay: true
    reservedCapacity: false
    spotToSpotConsolidation: true
    staticCapacity: true
    capacityBuffer: true
