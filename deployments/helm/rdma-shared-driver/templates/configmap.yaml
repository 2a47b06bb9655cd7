apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rdma.fullname" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "rdma.labels" . }}
  {{- /* "helm upgrade --reuse-values" can leave check unset. */}}
  {{- with (.Values.check).image }}
  annotations: {shared.dra.rdma/check-image: {{ toJson . }}}
  {{- end }}
data:
  config.json: {{- include "rdma.config" . | fromJson | toPrettyJson | toYaml | nindent 4 }}
