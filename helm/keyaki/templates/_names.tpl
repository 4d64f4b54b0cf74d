{{/* The name of the root's Service, the Secret and the LeafPool, and the prefix of all others. */}}
{{- define "keyaki.name" -}}
{{- $name := ternary .Release.Name (printf "%s-keyaki" .Release.Name) (contains "keyaki" .Release.Name) -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "keyaki.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{- define "keyaki.secretName" -}}
{{- .Values.auth.existingSecret | default (include "keyaki.name" .) -}}
{{- end -}}

{{- define "keyaki.tlsSecretName" -}}
{{- .Values.tls.existingSecret | default (printf "%s-tls" (include "keyaki.name" .)) -}}
{{- end -}}

{{- define "keyaki.tlsServerName" -}}
{{- .Values.tls.serverName | default (include "keyaki.name" .) -}}
{{- end -}}

{{- define "keyaki.scheme" -}}
{{- ternary "https" "http" .Values.tls.enabled -}}
{{- end -}}

{{- define "keyaki.rootUrl" -}}
{{ include "keyaki.scheme" . }}://{{ include "keyaki.name" . }}:{{ .Values.service.port }}
{{- end -}}

{{/* What every pod of the release has. Nothing in it changes with the chart's version. */}}
{{- define "keyaki.releaseSelector" -}}
app.kubernetes.io/name: keyaki
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes (list $ component). */}}
{{- define "keyaki.selector" -}}
{{ include "keyaki.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* An object's name, namespace and labels. Takes (list $ suffix); the suffix may be empty. */}}
{{- define "keyaki.metadata" -}}
{{- $ := first . -}}
name: {{ list (include "keyaki.name" $) (last .) | compact | join "-" }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "keyaki.releaseSelector" $ | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* The named tokens as a JSON list, with one for Prometheus that can read no dataset. */}}
{{- define "keyaki.namedTokens" -}}
{{- $tokens := .Values.auth.tokens -}}
{{- if .Values.serviceMonitor.enabled -}}
{{- $tokens = append $tokens (dict "name" "prometheus" "role" "read" "datasets" list) -}}
{{- end -}}
{{- toJson $tokens -}}
{{- end -}}

{{/* A value as a quoted string. `quote` alone would write a million as 1e+06. */}}
{{- define "keyaki.text" -}}
{{- kindIs "string" . | ternary . (toJson .) | quote -}}
{{- end -}}
