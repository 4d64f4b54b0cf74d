apiVersion: v1
kind: Pod
metadata:
  name: {{ include "keyaki.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "keyaki.selector" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- include "keyaki.podSpec" (list . .Values) | nindent 2 }}
  automountServiceAccountToken: false
  restartPolicy: Never
  containers:
    - name: query
      {{- include "keyaki.container" . | nindent 6 }}
      # It is planned by the root and run on a leaf.
      args:
        - query
        - SELECT IF(SUM(n) = 5050, 'ok', ERROR('wrong sum')) FROM UNNEST(GENERATE_ARRAY(1, 100)) n WHERE RAND() < 1
      env:
        - name: KEYAKI_URL
          value: {{ include "keyaki.rootUrl" . }}
        {{- include "keyaki.secretEnv" (list . "KEYAKI_TOKEN" "token") | nindent 8 }}
        {{- if .Values.tls.enabled }}
        - {name: KEYAKI_TLS_CA, value: /etc/keyaki/tls/ca.crt}
        {{- end }}
      resources: {{- toYaml .Values.operator.resources | nindent 8 }}
      volumeMounts: {{- include "keyaki.volumeMounts" . | nindent 8 }}
  volumes: {{- include "keyaki.volumes" . | nindent 4 }}
