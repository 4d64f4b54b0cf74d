apiVersion: keyaki.dev/v1alpha1
kind: LeafPool
metadata: {{- include "keyaki.metadata" (list . "") | nindent 2 }}
spec:
  # Never `replicas`: Helm would undo `kubectl scale`, or with server-side apply conflict with it.
  defaultReplicas: {{ int .Values.leaves.replicas }}
  fanIn: {{ int .Values.mixers.fanIn }}
  {{- if .Values.leaves.autoscaling.enabled }}
  autoscaling: {{- omit .Values.leaves.autoscaling "enabled" | toYaml | nindent 4 }}
  {{- end }}
  leaf:
    resources: {{- include "keyaki.quantities" .Values.leaves.resources | trim | nindent 6 }}
  mixer:
    resources: {{- include "keyaki.quantities" .Values.mixers.resources | trim | nindent 6 }}
  template:
    metadata: {{- include "keyaki.podMetadata" (list . "") | nindent 6 }}
    spec:
      {{- include "keyaki.podSpec" (list . .Values.leaves) | nindent 6 }}
      serviceAccountName: {{ include "keyaki.name" . }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 30 }}
      containers:
        - name: keyaki
          {{- include "keyaki.container" . | nindent 10 }}
          {{- include "keyaki.serving" . | nindent 10 }}
          env:
            {{- include "keyaki.networkEnv" . | nindent 12 }}
            {{- include "keyaki.storeEnv" . | nindent 12 }}
            - {name: KEYAKI_DRAIN_SECONDS, value: "{{ int .Values.drainSeconds }}"}
            - {name: KEYAKI_CACHE_DIR, value: /var/cache/keyaki}
            - {name: KEYAKI_CACHE_SIZE, value: {{ .Values.leaves.cache.size | quote }}}
          volumeMounts:
            {{- include "keyaki.volumeMounts" . | nindent 12 }}
            - {name: cache, mountPath: /var/cache/keyaki}
      volumes:
        {{- include "keyaki.volumes" . | nindent 8 }}
        - name: cache
          {{- .Values.leaves.cache.volume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
