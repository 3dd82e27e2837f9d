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

{{/* A shadow is granted only the reads among the rules. Takes a list of root and the rules as YAML. */}}
{{- define "joiner.granted" -}}
{{- if include "joiner.isShadow" (first .) }}
  {{- range $rule := fromYamlArray (last .) }}
    {{- $reads := list }}
    {{- range list "get" "list" "watch" }}{{ if has . $rule.verbs }}{{ $reads = append $reads . }}{{ end }}{{ end }}
    {{- with $reads }}{{ list (set $rule "verbs" .) | toYaml | nindent 0 }}{{ end }}
  {{- end }}
{{- else }}
  {{- last . }}
{{- end }}
{{- end }}
