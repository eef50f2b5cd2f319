{{- $name := include "traind.name" . -}}
{{- $own := .Values.coordinator -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-coordinator
  labels: {{- include "traind.coordinatorLabels" . | nindent 4 }}
spec:
  # The state folder has one writer.
  replicas: 1
  serviceName: {{ $name }}-coordinator
  # Otherwise a pod that cannot start would block the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "traind.coordinatorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "traind.coordinatorLabels" . | nindent 8 }}
      {{- with $own.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "traind.pod" (list . $own) | nindent 6 }}
      {{- with $own.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: coordinator
          {{- include "traind.container" (list . "traind") | nindent 10 }}
          args:
            - --listen=0.0.0.0:7070
            - --metrics-listen=0.0.0.0:9100
            - --state-dir=/var/lib/traind/state
            - --tls-cert=/etc/traind/tls.crt
            - --tls-key=/etc/traind/tls.key
            - --tokens-file=/etc/traind/tokens
            - --log-level={{ .Values.logLevel }}
            {{- with $own.retention }}
            - --retention={{ . }}
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9100}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 5
          resources: {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/traind}
            - {name: secrets, mountPath: /etc/traind, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ include "traind.tlsSecret" . | quote }}
                  items:
                    - {key: tls.crt, path: tls.crt}
                    - {key: tls.key, path: tls.key}
              - secret:
                  name: {{ include "traind.tokensSecret" . | quote }}
                  items:
                    - {key: tokens, path: tokens}
        - name: tmp
          emptyDir: {}
        {{- with $own.volume.existingClaim }}
        - name: state
          persistentVolumeClaim: {claimName: {{ quote . }}}
        {{- end }}
  {{- if not $own.volume.existingClaim }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec: {{- include "traind.claim" $own.volume | nindent 8 }}
  {{- end }}
