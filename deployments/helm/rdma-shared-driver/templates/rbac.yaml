{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "rdma.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rdma.labels" . | nindent 4 }}
{{- end }}
{{- if ne .Values.mode "legacy" }}
{{- $name := include "rdma.clusterName" . }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name | quote }}
  {{- if eq $kind "Role" }}
  namespace: default # where the Events of a Node go
  {{- end }}
  labels: {{- include "rdma.labels" $ | nindent 4 }}
rules:
  {{- if eq $kind "Role" }}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- else }}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]} # for the UID of the slices' owner
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name | quote }}
  {{- if eq $kind "Role" }}
  namespace: default
  {{- end }}
  labels: {{- include "rdma.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "rdma.serviceAccount" $ | quote }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
