# Karpenter's values mean the same here. Those marked "Joiner" are new. The templates give each new value its default
# as well, because `helm upgrade --reuse-values` from Karpenter's chart does not read this file.

# Joiner. Karpenter's controller.image is ignored, so that an old values file cannot bring its image along.
image:
  # A released chart has this filled in.
  repository: ""
  # Empty: the chart's appVersion.
  tag: ""
  # Wins over the tag.
  digest: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# docs/settings.md explains each setting. Templates in them are expanded, but for gates and choices from a list.
settings:
  # Required.
  clusterName: ""
  clusterEndpoint: ""
  clusterCABundle: ""
  # Without a queue, spot nodes end with no drain.
  interruptionQueue: ""
  isolatedVPC: false
  eksControlPlane: false
  enableZonalShift: false
  disableDryRun: false
  vmMemoryOverheadPercent: 0.075
  reservedENIs: "0"
  amiRefreshInterval: 1m
  subnetRefreshInterval: 1m
  securityGroupRefreshInterval: 1m
  batchMaxDuration: 10s
  batchIdleDuration: 1s
  preferencePolicy: Respect
  minValuesPolicy: Strict
  ignoreDRARequests: true
  # Turns on both DRA gates below. Either of them turns ignoreDRARequests off.
  enableDRA: false
  legacyNodeRepair: false
  # kube-scheduler's default spreads, under podTopologySpread.defaultConstraints.
  schedulerConfig: {}
  disableClusterStateObservability: false
  # Joiner. One cap on all pools together, such as "cpu=1000,nodes=50,dollars-per-hour=25".
  limitClusterMax: ""
  # Joiner. How many nodes drift takes at once over all pools, such as 10 or "5%". Empty: 20%.
  waveSize: ""
  # MostAllocated, if kube-scheduler is set to that. Empty: LeastAllocated.
  schedulerScoring: ""
  featureGates:
    reservedCapacity: true
    spotToSpotConsolidation: false
    nodeRepair: false
    nodeOverlay: false
    staticCapacity: false
    capacityBuffer: false
    # Joiner. Off also takes away the right to write pods/status.
    placementHints: true
    # Has scale-downs empty the nodes that are meant to go. It grants the right to patch pods.
    podDeletionCostManagement: false
    terminateFirstDrift: false
    terminateFirstRepair: false
  awsFeatureGates:
    nodeClassCEL: false
    draNVIDIAGPU: false
    draEFA: false
    # It needs ec2:RebootInstances.
    rebootForRepair: false

# Joiner. A release that watches a running Karpenter and can change nothing: see docs/shadow.md. It has one replica, its
# own names and service account, and only the rights to read.
shadow:
  enabled: false
  # In place of serviceAccount.annotations, so that it never gets the role of the controller.
  serviceAccountAnnotations: {}

# Joiner. Prices for a cluster that cannot reach the Pricing API.
catalog:
  # A ConfigMap in the release's namespace that holds a file saved by `joiner catalog`.
  configMap: ""
  key: catalog.json
# Joiner.
surge:
  # The rights that the NodePool annotation joiner.sh/evict-surge needs. They are wide: whoever may create and change
  # pods in every namespace can act as any service account.
  enabled: false
# Joiner. A ValidatingAdmissionPolicy that confines the service account to Joiner's own Leases and fields.
admissionPolicy:
  # It takes effect from Kubernetes 1.30. Turn it off if something else shares the service account.
  enabled: true
  # More Leases to allow, such as a LEADER_ELECTION_NAME that comes from envFrom or valueFrom.
  leases: []

logLevel: info
logOutputPaths: [stdout]
logErrorOutputPaths: [stderr]
# Joiner. The ConfigMap karpenter-global-settings, whose key logLevel changes the level without a restart.
globalSettings:
  # Turn it off if something else owns that ConfigMap.
  create: true

# The label app.kubernetes.io/name. Empty: karpenter, which existing selectors and scrape jobs look for.
nameOverride: ""
fullnameOverride: ""
additionalLabels: {}
additionalAnnotations: {}

# Every replica works: they divide the NodePools between them.
replicas: 2
revisionHistoryLimit: 10
strategy:
  rollingUpdate:
    maxUnavailable: 1
podDisruptionBudget:
  # Empty: the name of the other objects.
  name: ""
  maxUnavailable: 1

serviceAccount:
  create: true
  name: ""
  # For IRSA, eks.amazonaws.com/role-arn goes here.
  annotations: {}
additionalClusterRoleRules: []

service:
  annotations: {}
# This and prometheusRule are rendered only where the Prometheus Operator's API exists.
serviceMonitor:
  enabled: false
  additionalLabels: {}
  relabelings: []
  metricRelabelings: []
  # Further fields of the endpoint, such as interval.
  endpointConfig: {}
  sampleLimit: null
# Joiner.
prometheusRule:
  enabled: false
  additionalLabels: {}
  # Names of alerts to leave out.
  disabled: []
  # What goes before docs/runbooks.md in each alert's link. Empty: the source of a released chart.
  sourceURL: ""
# Joiner. A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  # Empty: grafana_dashboard=1.
  labels: {}

podLabels: {}
# Unless these give Datadog a check, an annotation is added that points its Karpenter check at Joiner.
podAnnotations: {}
podSecurityContext:
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
priorityClassName: system-cluster-critical
schedulerName: default-scheduler
# Use Default if the cluster's DNS runs on nodes that Joiner has yet to launch.
dnsPolicy: ClusterFirst
dnsConfig: {}
hostNetwork: false
# A replica needs up to 8 seconds to hand its pools over.
terminationGracePeriodSeconds: null
initContainers: []
extraVolumes: []

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - key: CriticalAddonsOnly
    operator: Exists
# A pod affinity term or a spread constraint that has no labelSelector selects the replicas.
affinity:
  nodeAffinity:
    # Never on a node that Joiner could take away.
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - key: karpenter.sh/nodepool
              operator: DoesNotExist
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
topologySpreadConstraints:
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: DoNotSchedule

controller:
  containerName: controller
  # A variable here replaces the one that the chart would set.
  env: []
  envFrom: []
  # The CPU request also sizes the planner's thread pool.
  resources: {}
  # Takes appArmorProfile, seLinuxOptions and seccompProfile. The rest is fixed.
  securityContext: {}
  extraVolumeMounts: []
  sidecarContainer: []
  # Added to each sidecar, as are extraVolumeMounts.
  sidecarVolumeMounts: []
  metrics:
    port: 8080
  healthProbe:
    port: 8081
