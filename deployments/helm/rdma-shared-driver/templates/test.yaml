{{- $volumes := include "rdma.hostVolumes" . | fromJsonArray }}
# "helm test" runs inspect on one of the driver's nodes. It fails if the config is bad or a pool is empty there.
apiVersion: v1
kind: Pod
metadata:
  name: {{ printf "%s-test" (include "rdma.fullname" .) | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rdma.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "rdma.placement" . | nindent 2 }}
  containers:
    - name: inspect
      image: {{ include "rdma.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [{{ eq .Values.mode "legacy" | ternary "/bin/legacy-plugin" "/bin/kubelet-plugin" }}, inspect]
      resources: {{ include "rdma.resources" . }}
      securityContext: {{- include "rdma.securityContext" (dict "root" .) | nindent 8 }}
      volumeMounts: {{- include "rdma.volumeMounts" (dict "volumes" $volumes) | nindent 8 }}
  volumes: {{- include "rdma.volumes" (dict "root" . "volumes" $volumes) | nindent 4 }}
