{{- if not (include "joiner.isShadow" .) }}
{{- $budget := .Values.podDisruptionBudget | default dict }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "joiner.metadata" (dict "root" . "name" $budget.name) | nindent 2 }}
spec:
  maxUnavailable: {{ dig "maxUnavailable" 1 $budget }}
  selector:
    matchLabels:
      {{- include "joiner.selector" . | nindent 6 }}
{{- end }}
