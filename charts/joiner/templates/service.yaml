apiVersion: v1
kind: Service
metadata:
  {{- include "joiner.metadata" (dict "root" . "annotations" (.Values.service).annotations) | nindent 2 }}
spec:
  selector:
    {{- include "joiner.selector" . | nindent 4 }}
  # A replica that is out of sync is not ready, and must still be scraped for its alert to fire.
  publishNotReadyAddresses: true
  ports:
    - name: http-metrics
      port: {{ include "joiner.metricsPort" . }}
      targetPort: http-metrics
    {{- if ne (include "joiner.metricsPort" .) "80" }}
    # For the scrape jobs, taught by many guides, that keep only the port named http.
    - name: http
      port: 80
      targetPort: http-metrics
    {{- end }}
