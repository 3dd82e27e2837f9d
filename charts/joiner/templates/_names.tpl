{{/* A shadow may be given Karpenter's values, so it takes no name from them: it would share the account and its rights. */}}
{{- define "joiner.isShadow" -}}
{{ include "joiner.isOn" (list . "shadow" "enabled") }}
{{- end }}

{{/* A release never turns into a shadow, which would remove the controller, nor out of one, which would add a second. */}}
{{- define "joiner.keepRole" -}}
{{- $isShadow := eq (include "joiner.isShadow" .) "on" }}
{{- /* A tool that only renders sees no Deployment. */}}
{{- $wasShadow := or $isShadow (eq .Release.Name "joiner-shadow") }}
{{- range (lookup "apps/v1" "Deployment" .Release.Namespace "").items }}
  {{- $selector := .spec.selector.matchLabels | default dict }}
  {{- if eq (get $selector "app.kubernetes.io/instance") $.Release.Name }}
    {{- $wasShadow = eq (get $selector "app.kubernetes.io/name") "joiner-shadow" }}
  {{- end }}
{{- end }}
{{- if ne $isShadow $wasShadow }}
  {{- fail (printf "shadow.enabled must stay %t for %s: a shadow is a release of its own" $wasShadow .Release.Name) }}
{{- end }}
{{- end }}

{{/* A Deployment's selector cannot change, so the name stays the one that Karpenter's chart gave. */}}
{{- define "joiner.name" -}}
{{- if include "joiner.isShadow" . }}joiner-shadow
{{- else }}{{ .Values.nameOverride | default "karpenter" | trunc 63 | trimSuffix "-" }}
{{- end }}
{{- end }}

{{- define "joiner.fullname" -}}
{{- $given := ternary .Values dict (empty (include "joiner.isShadow" .)) }}
{{- $name := include "joiner.name" . }}
{{- $stands := or (contains $name .Release.Name) (and (not $given.nameOverride) (contains "joiner" .Release.Name)) }}
{{- $derived := ternary .Release.Name (printf "%s-%s" .Release.Name $name) $stands }}
{{- $given.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "joiner.serviceAccount" -}}
{{- $account := ternary (.Values.serviceAccount | default dict) dict (empty (include "joiner.isShadow" .)) }}
{{- $account.name | default (ternary (include "joiner.fullname" .) "default" (dig "create" true $account)) }}
{{- end }}

{{- define "joiner.selector" -}}
app.kubernetes.io/name: {{ include "joiner.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/*
An object's metadata. Takes a dict of root and, optionally: name, suffix, namespace ("" for none), labels, annotations.
*/}}
{{- define "joiner.metadata" -}}
{{- $root := .root }}
{{- $standard := dict
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63)
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- $selector := include "joiner.selector" $root | fromYaml -}}
name: {{ .name | default (print (include "joiner.fullname" $root) (.suffix | default "")) | quote }}
{{- with dig "namespace" $root.Release.Namespace . }}
namespace: {{ quote . }}
{{- end }}
labels:
  {{- include "joiner.strings" (list $standard $root.Values.additionalLabels .labels $selector) | nindent 2 }}
{{- with include "joiner.strings" (list $root.Values.additionalAnnotations .annotations) }}
annotations:
  {{- nindent 2 . }}
{{- end }}
{{- end }}

{{/* Merges a list of maps, the later winning. Values become text, because `--set a=true` gives a boolean. */}}
{{- define "joiner.strings" -}}
{{- $all := dict }}
{{- range . }}
  {{- range $key, $value := . }}
    {{- if not (kindIs "invalid" $value) }}
      {{- $_ := set $all $key (ternary (toString $value) (toJson $value) (kindIs "string" $value)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with $all }}{{ toYaml . }}{{ end }}
{{- end }}
