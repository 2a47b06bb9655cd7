apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rdma.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rdma.labels" . | nindent 4 }}
data:
  config.json: {{- toPrettyJson .Values.config | toYaml | nindent 4 }}
