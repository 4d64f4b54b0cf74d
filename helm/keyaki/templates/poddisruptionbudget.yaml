{{- if .Values.podDisruptionBudget.enabled }}
{{- range $component := list "leaf" "mixer" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "keyaki.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "keyaki.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
