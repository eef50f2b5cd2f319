{{- $name := include "traind.name" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "traind.labels" . | nindent 4 }}
  {{- with .Values.coordinator.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.coordinator.service.type }}
  selector: {{- include "traind.coordinatorLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc}
{{- /* /metrics has Services of its own, so that no load balancer publishes it. */}}
{{- range $component := list "coordinator" "worker" }}
{{- $labels := include (print "traind." $component "Labels") $ }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ $component }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: metrics, port: 9100, targetPort: metrics}
{{- end }}
