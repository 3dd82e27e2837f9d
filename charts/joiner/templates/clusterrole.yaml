{{- define "joiner.clusterRules" -}}
# What plans are made from.
- apiGroups: [""]
  resources: [namespaces, persistentvolumeclaims, persistentvolumes]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes, storageclasses, volumeattachments]
  verbs: [list, watch]
- apiGroups: [karpenter.sh]
  resources: [nodeoverlays]
  verbs: [list, watch]
# Whether a load balancer targets instances, and which pods the scheduler spreads together.
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [elbv2.k8s.aws]
  resources: [targetgroupbindings]
  verbs: [list, watch]
# These two features can also be turned on from controller.env or envFrom, so their rights do not follow a value.
# CapacityBuffers, and what gives their pods a shape. ProvisioningRequests need PodTemplates too.
- apiGroups: [autoscaling.x-k8s.io]
  resources: [capacitybuffers]
  verbs: [get, list, watch]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [capacitybuffers/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [deployments, replicasets, statefulsets]
  verbs: [get, list, watch]
# Dynamic resource allocation.
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceclaims, resourceslices]
  verbs: [list, watch]
{{- if not (include "joiner.isShadow" .) }}
# Gangs, which are served as soon as the cluster has the resource. Each carries its booking in an annotation.
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [get, list, watch, patch]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests/status]
  verbs: [patch]
- apiGroups: [scheduling.k8s.io]
  resources: [podgroups]
  verbs: [get, list, watch, patch]
{{- end }}
# Pools and classes are the user's. Joiner writes their hashes, finalizers and status.
- apiGroups: [karpenter.sh]
  resources: [nodepools]
  verbs: [get, list, watch, patch]
- apiGroups: [karpenter.k8s.aws]
  resources: [ec2nodeclasses]
  verbs: [list, watch, patch]
- apiGroups: [karpenter.k8s.aws]
  resources: [ec2nodeclasses/status]
  verbs: [patch]
- apiGroups: [karpenter.sh]
  resources: [nodeclaims/status, nodeoverlays/status, nodepools/status]
  verbs: [patch]
# The life of a node.
- apiGroups: [karpenter.sh]
  resources: [nodeclaims]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch, delete]
# Only a Node that looks full keeps off the pods that tolerate every taint.
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
# A pod is deleted, not evicted, only to meet its node's deadline.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, delete]
- apiGroups: [""]
  resources: [events, pods/eviction]
  verbs: [create]
{{- if include "joiner.placementHints" . }}
# Placement hints.
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
{{- end }}
{{- if include "joiner.isOn" (list . "settings" "featureGates" "podDeletionCostManagement") }}
# Deletion costs.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
{{- end }}
{{- if (.Values.surge).enabled }}
# Surge before evicting: a second pod is started from the first one's template.
- apiGroups: [""]
  resources: [pods]
  verbs: [create, patch]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get]
{{- end }}
{{- if and .Values.additionalClusterRoleRules (not (include "joiner.isShadow" .)) }}
{{- toYaml .Values.additionalClusterRoleRules | nindent 0 }}
{{- end }}
{{- end }}

{{- $role := dict "root" . "namespace" "" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "joiner.metadata" $role | nindent 2 }}
rules:
  {{- include "joiner.granted" (list . (include "joiner.clusterRules" .)) | trim | nindent 2 }}
---
{{ include "joiner.binding" $role }}
{{- if not (include "joiner.isShadow" .) }}
---
# For people who hold the admin role across the cluster, as under Karpenter's chart. Joiner is not bound to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- $aggregated := dict "rbac.authorization.k8s.io/aggregate-to-admin" "true" }}
  {{- include "joiner.metadata" (dict "root" . "namespace" "" "suffix" "-admin" "labels" $aggregated) | nindent 2 }}
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims, nodeclaims/status, nodepools, nodepools/status]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get, list, watch, create, patch, delete]
{{- end }}
