# Every value of Karpenter's chart is accepted, under the same name. docs/install.md lists the defaults
# that differ.

# Objects are named after the release. One whose name holds "karpenter" keeps Karpenter's names and
# selectors, so the service account still matches its IAM role and `helm upgrade` replaces it in place.
nameOverride: ""
fullnameOverride: ""
# Added to every object.
additionalLabels: {}
additionalAnnotations: {}

# See docs/settings.md. Strings may hold templates.
settings:
  # Required.
  clusterName: ""
  # Default: from EKS.
  clusterEndpoint: ""
  # Default: the authority that the controller itself trusts.
  clusterCABundle: ""
  # The SQS queue of interruption notices. Without one, spot nodes go without being drained.
  interruptionQueue: ""
  isolatedVPC: false
  eksControlPlane: false
  enableZonalShift: false
  vmMemoryOverheadPercent: 0.075
  reservedENIs: "0"
  batchIdleDuration: ""
  batchMaxDuration: ""
  preferencePolicy: Respect
  minValuesPolicy: Strict
  # Turn this off if kube-scheduler has extenders or filters of your own.
  bindPods: true
  ignoreDRARequests: true
  disableDryRun: false
  disableClusterStateObservability: false
  amiRefreshInterval: 1m
  subnetRefreshInterval: 1m
  featureGates:
    reservedCapacity: true
    spotToSpotConsolidation: false
    nodeRepair: false
    nodeOverlay: false
    staticCapacity: false
    capacityBuffer: false

logLevel: info
logOutputPaths: [stdout]

controller:
  containerName: controller
  image:
    # Required: where you pushed the image of deploy/Dockerfile.
    repository: ""
    # Default: the chart's version.
    tag: ""
    # A digest wins over the tag.
    digest: ""
  # A variable here replaces the one that the chart would derive from `settings`.
  env: []
  envFrom: []
  resources: {}
  # Merged over: non-root, read-only root, no capabilities.
  securityContext: {}
  extraVolumeMounts: []
  sidecarContainer: []
  # Mounted in the sidecars, after extraVolumeMounts.
  sidecarVolumeMounts: []
  # The controller's only two listeners. The probes, the Service and the host ports follow them.
  metrics:
    port: 8080
  healthProbe:
    port: 8081

imagePullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
revisionHistoryLimit: 10
strategy:
  rollingUpdate:
    maxUnavailable: 1
podDisruptionBudget:
  # Default: as the other objects.
  name: ""
  maxUnavailable: 1

podLabels: {}
podAnnotations: {}
podSecurityContext:
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
priorityClassName: system-cluster-critical
schedulerName: default-scheduler
terminationGracePeriodSeconds: null
initContainers: null
extraVolumes: []

# Replicas then reserve both ports on their hosts, and an update stops a pod before it starts the next.
hostNetwork: false
# The host's resolver, because cluster DNS may be waiting for a node that only this controller can launch.
dnsPolicy: Default
dnsConfig: {}

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - key: CriticalAddonsOnly
    operator: Exists
# A term or constraint with no labelSelector selects this release's pods.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - key: karpenter.sh/nodepool
              operator: DoesNotExist
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: topology.kubernetes.io/zone
    whenUnsatisfiable: DoNotSchedule

serviceAccount:
  create: true
  name: ""
  annotations: {}
additionalClusterRoleRules: []

service:
  annotations: {}

# This and prometheusRule need the Prometheus operator's CRDs, and are left out of a cluster without them.
serviceMonitor:
  enabled: false
  additionalLabels: {}
  relabelings: []
  metricRelabelings: []
  # Merged into the one endpoint.
  endpointConfig: {}
  sampleLimit: null

# The alerts of files/alerts.yaml.
prometheusRule:
  enabled: false
  additionalLabels: {}

# files/dashboard.json, in a ConfigMap that Grafana's sidecar finds by its labels.
grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
