{{- $tls := .Values.tls -}}
{{- if and $tls.secretName (or $tls.extraNames $tls.extraAddresses) -}}
{{- fail "tls.extraNames and tls.extraAddresses do nothing beside tls.secretName; put them in that certificate" -}}
{{- end -}}
{{- if not $tls.secretName -}}
{{- $name := include "traind.name" . -}}
{{- $secret := include "traind.tlsSecret" . -}}

{{- /* An upgrade keeps the authority, which clients have copied, and renews the certificate. */ -}}
{{- $old := (lookup "v1" "Secret" .Release.Namespace $secret).data -}}
{{- $authority := dict -}}
{{- if $old -}}
{{- $authority = buildCustomCert (get $old "ca.crt") (get $old "ca.key") -}}
{{- else -}}
{{- $authority = genCA (print $name " authority") 3650 -}}
{{- end -}}

{{- $host := include "traind.host" . -}}
{{- $inside := list $name (trimSuffix ".svc" $host) $host (print $host ".cluster.local") -}}
{{- /* Loopback is for kubectl port-forward. */ -}}
{{- $names := concat $inside (list "localhost") ($tls.extraNames | default list) -}}
{{- $addresses := append ($tls.extraAddresses | default list) "127.0.0.1" -}}
{{- $certificate := genSignedCert $name $addresses $names 3650 $authority -}}

apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  labels: {{- include "traind.labels" . | nindent 4 }}
type: kubernetes.io/tls
data:
  ca.crt: {{ b64enc $authority.Cert }}
  ca.key: {{ b64enc $authority.Key }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
{{- end }}
