{{- if ne .Values.mode "legacy" }}
{{- range include "rdma.pools" . | fromJson }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ quote .class }}
  labels:
    {{- include "rdma.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "shared.dra.rdma" &&
          device.attributes["shared.dra.rdma"].resourcePrefix == {{ toJson .prefix }} &&
          device.attributes["shared.dra.rdma"].resourceName == {{ toJson .resourceName }}
  {{- if eq $.Values.mode "dra" }}
  extendedResourceName: {{ quote .full }}
  {{- end }}
{{- end }}
{{- end }}
