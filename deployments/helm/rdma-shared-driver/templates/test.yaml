# "helm test" runs inspect on one of the driver's nodes. It fails if the config is bad or a pool is empty or left out there.
{{- $readsNode := or (ne .Values.mode "legacy") (ne (include "rdma.legacyReadsNode" .) "") }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ printf "%s-test" (include "rdma.fullname" .) | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "rdma.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  # As in the driver's pods, so that it reaches the API server in the same way.
  hostNetwork: true
  serviceAccountName: {{ include "rdma.serviceAccount" . | quote }}
  automountServiceAccountToken: {{ $readsNode }}
  {{- include "rdma.placement" . | nindent 2 }}
  containers:
    - name: inspect
      image: {{ include "rdma.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      {{- if eq .Values.mode "legacy" }}
      command:
        - /bin/legacy-plugin
        - inspect
      {{- else }}
      command:
        - /bin/kubelet-plugin
        - inspect
      args:
        - --layout={{ .Values.dra.layout }}
        - --max-slots={{ int .Values.dra.maxSlots }}
      {{- end }}
      {{- if $readsNode }}
      env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      resources:
        {{- include "rdma.resources" . | nindent 8 }}
      securityContext:
        {{- include "rdma.securityContext" (dict "root" . "setsLinksUp" false) | nindent 8 }}
      volumeMounts:
        - name: config
          mountPath: /k8s-rdma-shared-dev-plugin
          readOnly: true
        {{- include "rdma.hostMounts" . | nindent 8 }}
  volumes:
    - name: config
      configMap:
        name: {{ include "rdma.fullname" . | quote }}
    {{- include "rdma.hostVolumes" . | nindent 4 }}
