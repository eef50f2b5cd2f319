{{- $name := include "traind.name" . -}}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- include "traind.monitoringLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "traind.labels" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval }}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- include "traind.monitoringLabels" . | nindent 4 }}
spec: {{- .Files.Get "files/rules.yaml" | required "the chart lacks files/rules.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboards
  labels:
    {{- merge (include "traind.monitoringLabels" . | fromYaml) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  {{- /* The sidecar puts every ConfigMap's files in one folder. */}}
  {{- range $path, $content := .Files.Glob "files/dashboards/*.json" }}
  traind-{{ base $path }}: {{ toString $content | toJson }}
  {{- end }}
{{- end }}
