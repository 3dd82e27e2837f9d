{{- define "joiner.namespaceRules" -}}
# Leases are named after pods and pools, and RBAC cannot match part of a name. The admission policy does.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [karpenter-global-settings]
  verbs: [list, watch]
# The history. Its pages are created by server-side apply, so that right too is held to these names.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [joiner-history{{ range until 64 }}, joiner-history-{{ . }}{{ end }}]
  verbs: [create, patch]
{{- end }}

{{- $own := dict "root" . "namespace" (include "joiner.leaseNamespace" .) }}
{{- $dns := dict "root" . "namespace" "kube-system" "suffix" "-dns" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "joiner.metadata" $own | nindent 2 }}
rules:
  {{- include "joiner.granted" (list . (include "joiner.namespaceRules" .)) | trim | nindent 2 }}
---
{{ include "joiner.binding" $own }}
---
# New nodes are told the address of the cluster's DNS.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "joiner.metadata" $dns | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kube-dns]
    verbs: [get]
---
{{ include "joiner.binding" $dns }}
