{{- $controller := .Values.controller }}
{{- $isShadow := include "joiner.isShadow" . }}
{{- include "joiner.keepRole" . }}
{{- $podLabels := include "joiner.selector" . | fromYaml }}
{{- $podAnnotations := .Values.podAnnotations | default dict }}
{{- if $isShadow }}
  {{- $_ := set $podLabels "joiner.sh/shadow" "true" }}
{{- else if not (regexMatch `ad\.datadoghq\.com/[^,]+\.(checks|check_names)` (keys $podAnnotations | join ",")) }}
  {{- /* Datadog finds Karpenter by its image's name, and so has to be told of Joiner. */}}
  {{- $instance := dict "openmetrics_endpoint" (printf "http://%%%%host%%%%:%s/metrics" (include "joiner.metricsPort" .)) }}
  {{- $checks := dict "karpenter" (dict "init_config" dict "instances" (list $instance)) }}
  {{- $key := printf "ad.datadoghq.com/%s.checks" ($controller.containerName | default "controller") }}
  {{- $podAnnotations = merge (dict $key (toJson $checks)) $podAnnotations }}
{{- end }}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := $controller.extraVolumeMounts | default list }}
{{- with include "joiner.catalogFile" . }}
  {{- $volumes = append $volumes (dict "name" "joiner-catalog" "configMap" (dict "name" $.Values.catalog.configMap)) }}
  {{- $mounts = append $mounts (dict "name" "joiner-catalog" "mountPath" (dir .) "readOnly" true) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "joiner.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ if $isShadow }}1{{ else }}{{ dig "replicas" 2 .Values.AsMap }}{{ end }}
  revisionHistoryLimit: {{ dig "revisionHistoryLimit" 10 .Values.AsMap }}
  {{- with .Values.strategy }}
  {{- /* The default's rollingUpdate is merged into a Recreate strategy, where it is not allowed. */}}
  strategy:
    {{- ternary (pick . "type") . (eq (.type | default "") "Recreate") | toYaml | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "joiner.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "joiner.strings" (list .Values.podLabels $podLabels) | nindent 8 }}
      {{- with include "joiner.strings" (list $podAnnotations) }}
      annotations:
        {{- nindent 8 . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "joiner.serviceAccount" . | quote }}
      automountServiceAccountToken: true
      {{- if not (kindIs "invalid" .Values.terminationGracePeriodSeconds) }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      {{- end }}
      {{- $pod := pick .Values "imagePullSecrets" "dnsPolicy" "dnsConfig" "hostNetwork" "initContainers" }}
      {{- $pod = merge $pod (dict "securityContext" .Values.podSecurityContext "volumes" $volumes) }}
      {{- include "joiner.present" $pod | trim | nindent 6 }}
      {{- include "joiner.placement" . | trim | nindent 6 }}
      containers:
        - name: {{ $controller.containerName | default "controller" | quote }}
          image: {{ include "joiner.image" . | quote }}
          {{- if $isShadow }}
          # An image that has no shadow mode refuses the flag, where it would ignore a variable.
          args: [run, --shadow]
          {{- end }}
          imagePullPolicy: {{ .Values.imagePullPolicy | default "IfNotPresent" }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            {{- $profiles := pick ($controller.securityContext | default dict) "appArmorProfile" "seLinuxOptions" "seccompProfile" }}
            {{- with include "joiner.present" $profiles }}{{ trim . | nindent 12 }}{{ end }}
          env:
            {{- include "joiner.env" . | nindent 12 }}
          ports:
            - name: http-metrics
              containerPort: {{ include "joiner.metricsPort" . }}
            - name: http
              containerPort: {{ include "joiner.probePort" . }}
          # Both ports open before anything is read, so neither probe needs a long delay.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
            timeoutSeconds: 30
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 30
          terminationMessagePolicy: FallbackToLogsOnError
          {{- $extras := merge (pick $controller "envFrom" "resources") (dict "volumeMounts" $mounts) }}
          {{- with include "joiner.present" $extras }}{{ trim . | nindent 10 }}{{ end }}
        {{- range $controller.sidecarContainer }}
          {{- $sidecar := deepCopy . }}
          {{- $shared := concat ($controller.extraVolumeMounts | default list) ($controller.sidecarVolumeMounts | default list) }}
          {{- with concat (.volumeMounts | default list) $shared }}{{ $_ := set $sidecar "volumeMounts" (uniq .) }}{{ end }}
          {{- list $sidecar | toYaml | nindent 8 }}
        {{- end }}
