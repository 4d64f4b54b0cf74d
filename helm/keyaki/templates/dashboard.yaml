{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "keyaki.metadata" (list . "dashboard") | nindent 2 }}
    {{- toYaml .Values.dashboard.labels | nindent 4 }}
data:
  keyaki.json: {{ .Files.Get "files/dashboard.yaml" | fromYaml | toJson | quote }}
{{- end }}
