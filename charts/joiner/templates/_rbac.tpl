{{/* Binds the role that joiner.metadata names from the same dict. With no namespace it is a ClusterRole. */}}
{{- define "joiner.binding" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "joiner.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ (include "joiner.metadata" . | fromYaml).name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "joiner.serviceAccount" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
