{{/* Gives each of .terms that has no labelSelector the one that selects the replicas. Changes them in place. */}}
{{- define "joiner.selectReplicas" -}}
{{- $selector := dict "matchLabels" (include "joiner.selector" .root | fromYaml) }}
{{- range .terms }}
  {{- $term := .podAffinityTerm | default . }}
  {{- if not (hasKey $term "labelSelector") }}{{ $_ := set $term "labelSelector" $selector }}{{ end }}
{{- end }}
{{- end }}

{{- define "joiner.placement" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- range pick $affinity "podAffinity" "podAntiAffinity" }}
  {{- range . }}{{ include "joiner.selectReplicas" (dict "root" $ "terms" .) }}{{ end }}
{{- end }}
{{- $spread := deepCopy (.Values.topologySpreadConstraints | default list) }}
{{- include "joiner.selectReplicas" (dict "root" $ "terms" $spread) }}
{{- $fields := dict "affinity" $affinity "topologySpreadConstraints" $spread }}
{{- include "joiner.present" (merge $fields (pick .Values "nodeSelector" "tolerations" "priorityClassName" "schedulerName")) }}
{{- end }}

{{/* The fields of a dict that are not empty, each on a new line. */}}
{{- define "joiner.present" -}}
{{- range $field, $value := . }}
  {{- if $value }}{{ dict $field $value | toYaml | nindent 0 }}{{ end }}
{{- end }}
{{- end }}
