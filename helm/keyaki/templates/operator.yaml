{{- $name := include "keyaki.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "keyaki.metadata" (list . "operator") | nindent 2 }}
spec:
  # There is no leader election, so there must never be two.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "keyaki.selector" (list . "operator") | nindent 6 }}
  template:
    metadata: {{- include "keyaki.podMetadata" (list . "operator") | nindent 6 }}
    spec:
      {{- include "keyaki.podSpec" (list . .Values) | nindent 6 }}
      serviceAccountName: {{ $name }}-operator
      containers:
        - name: operator
          {{- include "keyaki.container" . | nindent 10 }}
          {{- include "keyaki.serving" . | nindent 10 }}
          args: [serve, operator]
          env:
            {{- include "keyaki.networkEnv" . | nindent 12 }}
            - {name: KEYAKI_NAMESPACE, value: {{ .Release.Namespace | quote }}}
            - {name: KEYAKI_POOL, value: {{ $name }}}
          resources: {{- toYaml .Values.operator.resources | nindent 12 }}
          volumeMounts: {{- include "keyaki.volumeMounts" . | nindent 12 }}
      volumes: {{- include "keyaki.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "keyaki.metadata" (list . "operator") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "keyaki.metadata" (list . "operator") | nindent 2 }}
rules:
  - apiGroups: [keyaki.dev]
    resources: [leafpools]
    resourceNames: [{{ $name }}]
    verbs: [list, watch, patch]
  - apiGroups: [keyaki.dev]
    resources: [leafpools/status]
    resourceNames: [{{ $name }}]
    verbs: [patch]
  # RBAC cannot limit these verbs by label, nor `create` by name.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, create]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [{{ $name }}-leaf, {{ $name }}-mixer]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "keyaki.metadata" (list . "operator") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-operator}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-operator, namespace: {{ .Release.Namespace | quote }}}
