{{- if and .Values.tokens.secretName .Values.tokens.extra -}}
{{- fail "tokens.extra does nothing beside tokens.secretName; put those lines in that Secret" -}}
{{- end -}}
{{- if not .Values.tokens.secretName -}}
{{- $secret := include "traind.tokensSecret" . -}}
{{- /* An upgrade keeps each token that is still in the Secret. */ -}}
{{- $old := (lookup "v1" "Secret" .Release.Namespace $secret).data | default dict -}}
{{- $lines := list -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  labels: {{- include "traind.labels" . | nindent 4 }}
data:
  {{- range $role := list "admin" "worker" }}
  {{- $key := print $role ".token" }}
  {{- $token := get $old $key | b64dec | trim | default (print "traind_" (randBytes 32 | sha256sum)) }}
  {{- $lines = append $lines (printf "sha256:%s %s %s" (sha256sum $token) $role $role) }}
  {{ $key }}: {{ b64enc $token }}
  {{- end }}
  tokens: {{ print (concat $lines (.Values.tokens.extra | default list) | join "\n") "\n" | b64enc }}
{{- end }}
