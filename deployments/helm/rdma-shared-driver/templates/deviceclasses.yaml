{{- if ne .Values.mode "legacy" }}
{{- range include "rdma.pools" . | fromJsonArray }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ .class | quote }}
  labels: {{- include "rdma.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "shared.dra.rdma" &&
          device.attributes["shared.dra.rdma"].resourcePrefix == {{ toJson .prefix }} &&
          device.attributes["shared.dra.rdma"].resourceName == {{ toJson .name }}
  {{- if eq $.Values.mode "dra" }}
  extendedResourceName: {{ .full | quote }}
  {{- end }}
{{- end }}
{{- end }}
