{{- $folders := (.Values.provisioningRequests).enabled | default false | ternary "{definitions,optional}" "definitions" }}
{{- range $path, $_ := .Files.Glob (printf "%s/*.yaml" $folders) }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- /* Deleting a CRD deletes its objects, and deleting a NodeClaim ends its instance. */}}
{{- $kept := dict "helm.sh/resource-policy" "keep" }}
{{- $given := deepCopy ($.Values.additionalAnnotations | default dict) }}
{{- $_ := set $crd.metadata "annotations" (merge $given $kept ($crd.metadata.annotations | default dict)) }}
---
{{ toYaml $crd }}
{{- end }}
