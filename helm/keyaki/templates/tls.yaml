{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $name := include "keyaki.name" . }}
apiVersion: v1
kind: Secret
metadata: {{- include "keyaki.metadata" (list . "tls") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- with (lookup "v1" "Secret" .Release.Namespace (include "keyaki.tlsSecretName" .)).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- $service := printf "%s.%s" $name .Release.Namespace }}
  {{- $names := list (include "keyaki.tlsServerName" .) $name $service (printf "%s.svc" $service) "localhost" }}
  {{- $authority := genCA (printf "%s-ca" $name) 3650 }}
  {{- $certificate := genSignedCert $name (list "127.0.0.1") (uniq $names) 3650 $authority }}
  ca.crt: {{ $authority.Cert | b64enc }}
  tls.crt: {{ $certificate.Cert | b64enc }}
  tls.key: {{ $certificate.Key | b64enc }}
  {{- end }}
{{- end }}
