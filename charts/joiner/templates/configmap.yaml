{{- if and (dig "create" true (.Values.globalSettings | default dict)) (not (include "joiner.isShadow" .)) }}
# It has no data, so an upgrade keeps a logLevel that was set by hand.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $namespace := include "joiner.leaseNamespace" . }}
  {{- include "joiner.metadata" (dict "root" . "name" "karpenter-global-settings" "namespace" $namespace) | nindent 2 }}
{{- end }}
