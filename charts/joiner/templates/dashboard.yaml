{{- $options := .Values.grafanaDashboard | default dict }}
{{- if and $options.enabled (not (include "joiner.isShadow" .)) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $labels := $options.labels | default (dict "grafana_dashboard" "1") }}
  {{- include "joiner.metadata" (dict "root" . "suffix" "-dashboard" "labels" $labels) | nindent 2 }}
data:
  joiner.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
