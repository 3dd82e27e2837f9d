{{- define "joiner.image" -}}
{{- $image := .Values.image | default dict }}
{{- $repository := $image.repository | default (index .Chart.Annotations "joiner.sh/image-repository") }}
{{- $repository = required "set image.repository: only a released chart knows where its image is" $repository }}
{{- if $image.digest }}
  {{- printf "%s@%s" $repository $image.digest }}
{{- else }}
  {{- printf "%s:%v" $repository ($image.tag | default .Chart.AppVersion) }}
{{- end }}
{{- end }}

{{- define "joiner.metricsPort" -}}
{{ dig "metrics" "port" 8080 .Values.controller | int }}
{{- end }}

{{- define "joiner.probePort" -}}
{{ dig "healthProbe" "port" 8081 .Values.controller | int }}
{{- end }}

{{/* Where the Leases and the ConfigMap of live settings are. */}}
{{- define "joiner.leaseNamespace" -}}
{{- $namespace := .Release.Namespace }}
{{- range .Values.controller.env }}
  {{- if and (eq .name "LEADER_ELECTION_NAMESPACE") .value }}{{ $namespace = .value }}{{ end }}
{{- end }}
{{- $namespace }}
{{- end }}

{{- define "joiner.leaderLease" -}}
{{- $name := "karpenter-leader-election" }}
{{- range .Values.controller.env }}
  {{- if and (eq .name "LEADER_ELECTION_NAME") .value }}{{ $name = .value }}{{ end }}
{{- end }}
{{- $name }}
{{- end }}

{{/* Empty when it is off or needless, or the cluster is too old to serve it. */}}
{{- define "joiner.admissionPolicy" -}}
{{- $isWanted := ne (dig "enabled" true (.Values.admissionPolicy | default dict) | toString) "false" }}
{{- if and $isWanted (not (include "joiner.isShadow" .)) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}on{{ end }}
{{- end }}

{{/* Empty unless the value at a path is true. Takes a list of root and the path's keys. */}}
{{- define "joiner.isOn" -}}
{{- $value := (first .).Values.AsMap }}
{{- range rest . }}{{ $value = get ($value | default dict) . }}{{ end }}
{{- if eq (tpl (toString $value) (first .)) "true" }}on{{ end }}
{{- end }}

{{/* The gates of Karpenter v1.14 in its order. The others are named only when they differ from their default. */}}
{{- define "joiner.featureGates" -}}
{{- $gates := .Values.settings.featureGates | default dict }}
{{- $list := list }}
{{- range list "ReservedCapacity" "SpotToSpotConsolidation" "NodeRepair" "NodeOverlay" "StaticCapacity" "CapacityBuffer" }}
  {{- $list = append $list (printf "%s=%v" . (dig (untitle .) (eq . "ReservedCapacity") $gates)) }}
{{- end }}
{{- range list "TerminateFirstDrift" "TerminateFirstRepair" "PodDeletionCostManagement" }}
  {{- if include "joiner.isOn" (list $ "settings" "featureGates" (untitle .)) }}{{ $list = append $list (print . "=true") }}{{ end }}
{{- end }}
{{- if not (include "joiner.placementHints" .) }}{{ $list = append $list "PlacementHints=false" }}{{ end }}
{{- join "," $list }}
{{- end }}

{{/* Those that are on. */}}
{{- define "joiner.awsFeatureGates" -}}
{{- $list := list }}
{{- $allDevices := include "joiner.isOn" (list . "settings" "enableDRA") }}
{{- range $key, $name := dict "nodeClassCEL" "NodeClassCEL" "draNVIDIAGPU" "DRANVIDIAGPU" "draEFA" "DRAEFA" "rebootForRepair" "RebootForRepair" }}
  {{- if or (include "joiner.isOn" (list $ "settings" "awsFeatureGates" $key)) (and $allDevices (hasPrefix "DRA" $name)) }}
    {{- $list = append $list (print $name "=true") }}
  {{- end }}
{{- end }}
{{- join "," $list }}
{{- end }}

{{- define "joiner.placementHints" -}}
{{- if ne (dig "placementHints" true (.Values.settings.featureGates | default dict) | toString) "false" }}on{{ end }}
{{- end }}

{{/* Where the saved catalog is mounted. Empty without one. */}}
{{- define "joiner.catalogFile" -}}
{{- $catalog := .Values.catalog | default dict }}
{{- if $catalog.configMap }}/etc/joiner/catalog/{{ $catalog.key | default "catalog.json" }}{{ end }}
{{- end }}

{{/* A setting as text, with templates in it expanded as Karpenter's chart does. Takes a list of root and key. */}}
{{- define "joiner.setting" -}}
{{- $value := get (first .).Values.settings (last .) }}
{{- if kindIs "string" $value }}{{ tpl $value (first .) }}
{{- else if kindIs "map" $value }}{{ with $value }}{{ toJson . }}{{ end }}
{{- else if not (kindIs "invalid" $value) }}{{ $value }}
{{- end }}
{{- end }}

{{- define "joiner.env" -}}
{{- $settings := dict }}
{{- range $key, $_ := .Values.settings }}
  {{- $_ := set $settings $key (include "joiner.setting" (list $ $key)) }}
{{- end }}
{{- $awsGates := include "joiner.awsFeatureGates" . }}
{{- $values := dict
  "AMI_REFRESH_INTERVAL" $settings.amiRefreshInterval
  "AWS_FEATURE_GATES" $awsGates
  "BATCH_IDLE_DURATION" $settings.batchIdleDuration
  "BATCH_MAX_DURATION" $settings.batchMaxDuration
  "CLUSTER_CA_BUNDLE" $settings.clusterCABundle
  "CLUSTER_ENDPOINT" $settings.clusterEndpoint
  "CLUSTER_NAME" (required "set settings.clusterName to the name of the cluster" $settings.clusterName)
  "DISABLE_CLUSTER_STATE_OBSERVABILITY" $settings.disableClusterStateObservability
  "DISABLE_DRY_RUN" $settings.disableDryRun
  "EKS_CONTROL_PLANE" $settings.eksControlPlane
  "ENABLE_ZONAL_SHIFT" $settings.enableZonalShift
  "FEATURE_GATES" (include "joiner.featureGates" .)
  "HEALTH_PROBE_PORT" (include "joiner.probePort" .)
  "IGNORE_DRA_REQUESTS" (ternary "false" $settings.ignoreDRARequests (contains "DRA" $awsGates))
  "INTERRUPTION_QUEUE" $settings.interruptionQueue
  "ISOLATED_VPC" $settings.isolatedVPC
  "JOINER_CATALOG_FILE" (include "joiner.catalogFile" .)
  "JOINER_LIMIT_CLUSTER_MAX" $settings.limitClusterMax
  "JOINER_SCHEDULER_SCORING" $settings.schedulerScoring
  "JOINER_WAVE_SIZE" $settings.waveSize
  "LEGACY_NODE_REPAIR" $settings.legacyNodeRepair
  "LOG_ERROR_OUTPUT_PATHS" (join "," .Values.logErrorOutputPaths)
  "LOG_LEVEL" .Values.logLevel
  "LOG_OUTPUT_PATHS" (join "," .Values.logOutputPaths)
  "METRICS_PORT" (include "joiner.metricsPort" .)
  "MIN_VALUES_POLICY" $settings.minValuesPolicy
  "PREFERENCE_POLICY" $settings.preferencePolicy
  "RESERVED_ENIS" $settings.reservedENIs
  "SCHEDULER_CONFIG" $settings.schedulerConfig
  "SECURITY_GROUP_REFRESH_INTERVAL" $settings.securityGroupRefreshInterval
  "SUBNET_REFRESH_INTERVAL" $settings.subnetRefreshInterval
  "VM_MEMORY_OVERHEAD_PERCENT" $settings.vmMemoryOverheadPercent }}
{{- $own := list
  (dict "name" "POD_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name")))
  (dict "name" "CPU_REQUESTS" "valueFrom" (dict "resourceFieldRef" (dict "resource" "requests.cpu" "divisor" "1m"))) }}
{{- range $name, $value := $values }}
  {{- $text := ternary "" (toString $value) (kindIs "invalid" $value) }}
  {{- /* A variable would hide the same one in controller.envFrom, so a switch that is off by default is left out. */}}
  {{- if and $text (or (ne $text "false") (eq $name "IGNORE_DRA_REQUESTS")) }}
    {{- $own = append $own (dict "name" $name "value" $text) }}
  {{- end }}
{{- end }}
{{- /* Server-side apply refuses a name that is listed twice. */}}
{{- $given := .Values.controller.env | default list }}
{{- $taken := list }}
{{- range $given }}{{ $taken = append $taken .name }}{{ end }}
{{- $kept := list }}
{{- range $own }}{{ if not (has .name $taken) }}{{ $kept = append $kept . }}{{ end }}{{ end }}
{{- concat $kept $given | toYaml }}
{{- end }}
