{{- if .Values.serviceMonitor.enabled }}
{{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.scrapers) }}
{{- fail "networkPolicy.scrapers must name Prometheus when serviceMonitor.enabled is set, or its scrapes would be dropped" }}
{{- end }}
# Lists every Keyaki pod but the root, whose /metrics needs a token.
apiVersion: v1
kind: Service
metadata:
  {{- include "keyaki.metadata" (list . "metrics") | nindent 2 }}
    keyaki.dev/metrics: open
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "keyaki.releaseSelector" . | nindent 4 }}
    keyaki.dev/metrics: open
  ports:
    - {name: http, port: 9050, targetPort: http}
{{- range $access, $suffix := dict "open" "" "token" "root" }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "keyaki.metadata" (list $ $suffix) | nindent 2 }}
    {{- with $.Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels:
      {{- include "keyaki.releaseSelector" $ | nindent 6 }}
      keyaki.dev/metrics: {{ $access }}
  endpoints:
    - port: http
      scheme: {{ include "keyaki.scheme" $ }}
      interval: {{ $.Values.serviceMonitor.interval }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: component
      {{- if eq $access "token" }}
      authorization:
        credentials: {name: {{ include "keyaki.secretName" $ }}, key: token-prometheus}
      {{- end }}
      {{- if $.Values.tls.enabled }}
      tlsConfig:
        serverName: {{ include "keyaki.tlsServerName" $ | quote }}
        ca:
          secret: {name: {{ include "keyaki.tlsSecretName" $ }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- end }}
