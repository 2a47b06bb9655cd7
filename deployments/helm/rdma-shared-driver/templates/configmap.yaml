apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rdma.fullname" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "rdma.labels" . | nindent 4 }}
  {{- /* "helm upgrade --reuse-values" can leave check unset. */}}
  {{- with (.Values.check).image }}
  annotations:
    shared.dra.rdma/check-image: {{ quote . }}
  {{- end }}
data:
  config.json: {{ include "rdma.config" . | fromJson | toPrettyJson | toYaml | indent 2 | trim }}
