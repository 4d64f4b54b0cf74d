{{- if not .Values.auth.existingSecret }}
{{- $keys := list "token" "cluster-secret" }}
{{- if .Values.minio.enabled }}
{{- $keys = concat $keys (list "minio-user" "minio-password") }}
{{- end }}
{{- range include "keyaki.namedTokens" . | fromJsonArray }}
{{- if has (printf "token-%s" .name) $keys }}
{{- fail (printf "auth.tokens: the name %s is taken" .name) }}
{{- end }}
{{- $keys = append $keys (printf "token-%s" .name) }}
{{- end }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "keyaki.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata: {{- include "keyaki.metadata" (list . "") | nindent 2 }}
type: Opaque
data:
  {{- range $keys }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
