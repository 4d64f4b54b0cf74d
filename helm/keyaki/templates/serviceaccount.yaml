# For the pods that reach S3. It has no rights in Kubernetes.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "keyaki.metadata" (list . "") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
