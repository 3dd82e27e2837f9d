{{- $monitor := .Values.serviceMonitor | default dict }}
{{- if and $monitor.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "joiner.metadata" (dict "root" . "labels" $monitor.additionalLabels) | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  {{- with $monitor.sampleLimit }}
  sampleLimit: {{ int . }}
  {{- end }}
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  selector:
    matchLabels:
      {{- include "joiner.selector" . | nindent 6 }}
  endpoints:
    {{- $endpoint := include "joiner.present" (pick $monitor "relabelings" "metricRelabelings") | fromYaml }}
    {{- $endpoint = merge (deepCopy ($monitor.endpointConfig | default dict)) $endpoint (dict "port" "http-metrics" "path" "/metrics") }}
    {{- list $endpoint | toYaml | nindent 4 }}
{{- end }}
