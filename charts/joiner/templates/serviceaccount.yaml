{{- $account := .Values.serviceAccount | default dict }}
{{- if include "joiner.isShadow" . }}{{ $account = dict "annotations" .Values.shadow.serviceAccountAnnotations }}{{ end }}
{{- if dig "create" true $account }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $name := include "joiner.serviceAccount" . }}
  {{- include "joiner.metadata" (dict "root" . "name" $name "annotations" $account.annotations) | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
