{{- $options := .Values.prometheusRule | default dict }}
{{- if and $options.enabled (not (include "joiner.isShadow" .)) (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
{{- $source := $options.sourceURL | default (index .Chart.Annotations "joiner.sh/source-url") }}
{{- $spec := .Files.Get "files/rules.yaml" | fromYaml }}
{{- $unknown := $options.disabled | default list }}
{{- range $group := $spec.groups }}
  {{- $kept := list }}
  {{- range $rule := $group.rules }}
    {{- with $source }}
      {{- $_ := set $rule.annotations "runbook_url" (printf "%s/%s" (trimSuffix "/" .) $rule.annotations.runbook_url) }}
    {{- end }}
    {{- if has $rule.alert $unknown }}{{ $unknown = without $unknown $rule.alert }}{{ else }}{{ $kept = append $kept $rule }}{{ end }}
  {{- end }}
  {{- $_ := set $group "rules" $kept }}
{{- end }}
{{- with $unknown }}{{ fail (printf "prometheusRule.disabled: there is no alert named %s" (join ", " .)) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "joiner.metadata" (dict "root" . "labels" $options.additionalLabels) | nindent 2 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
