{{- if and .Values.minio.enabled (or .Values.s3.endpoint .Values.s3.existingSecret) }}
{{- fail "s3.endpoint and s3.existingSecret need minio.enabled=false" }}
{{- end }}
{{- if .Values.minio.enabled }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "keyaki.metadata" (list . "minio") | nindent 2 }}
  annotations:
    # The tables outlive `helm uninstall`, and a new release of the same name adopts them.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.minio.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.minio.storage.size | quote }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "keyaki.metadata" (list . "minio") | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "keyaki.selector" (list . "minio") | nindent 6 }}
  template:
    metadata: {{- include "keyaki.podMetadata" (list . "minio") | nindent 6 }}
    spec:
      {{- include "keyaki.podSpec" (list . .Values) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: minio
          image: {{ .Values.minio.image | quote }}
          imagePullPolicy: IfNotPresent
          # No `command`: the binary's name differs between MinIO and its forks.
          args: [server, /data]
          env:
            {{- include "keyaki.secretEnv" (list . "MINIO_ROOT_USER" "minio-user") | nindent 12 }}
            {{- include "keyaki.secretEnv" (list . "MINIO_ROOT_PASSWORD" "minio-password") | nindent 12 }}
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: HOME, value: /tmp}
          ports:
            - {name: s3, containerPort: 9000}
          startupProbe:
            httpGet: {path: /minio/health/live, port: s3}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /minio/health/ready, port: s3}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 6
          livenessProbe:
            httpGet: {path: /minio/health/live, port: s3}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          resources: {{- toYaml .Values.minio.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ include "keyaki.name" . }}-minio}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {{- include "keyaki.metadata" (list . "minio") | nindent 2 }}
spec:
  selector: {{- include "keyaki.selector" (list . "minio") | nindent 4 }}
  ports:
    - {name: s3, port: 9000, targetPort: s3}
{{- end }}
