{{- /* The rights of the scheduled check. check-policy.yaml narrows those that RBAC cannot. */}}
{{- if include "rdma.checkSchedule" . }}
{{- $account := include "rdma.checkName" . | quote }}
{{- $home := quote .Release.Namespace }}
{{- $own := include "rdma.checkNamespace" . | quote }}
{{- $labels := include "rdma.labels" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ $home }}
  labels:
    {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $own }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  # It finds the driver's pods, and the nodes that have a free share.
  - apiGroups:
      - ""
    resources:
      - nodes
      - pods
    verbs:
      - list
  - apiGroups:
      - resource.k8s.io
    resources:
      - resourceslices
      - resourceclaims
      - deviceclasses
      - devicetaintrules
    verbs:
      - list
  - apiGroups:
      - ""
    resources:
      - nodes/status
    verbs:
      - patch
  {{- if .Values.check.cordon }}
  - apiGroups:
      - ""
    resources:
      - nodes
    verbs:
      - get
      - patch
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $own }}
  labels:
    {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $own }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ $home }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $account }}
  namespace: {{ $home }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  # It asks the driver's pods for their reports.
  - apiGroups:
      - ""
    resources:
      - pods/exec
    verbs:
      - get
      - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $account }}
  namespace: {{ $home }}
  labels:
    {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $account }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ $home }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $own }}
  namespace: {{ $own }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups:
      - ""
    resources:
      - pods
    verbs:
      - create
      - delete
  - apiGroups:
      - ""
    resources:
      - pods/exec
    verbs:
      - get
      - create
  - apiGroups:
      - ""
    resources:
      - events
    verbs:
      - list
  - apiGroups:
      - resource.k8s.io
    resources:
      - resourceclaims
    verbs:
      - create
      - delete
  # A Job owns the pods, so that they go if the check is killed.
  - apiGroups:
      - batch
    resources:
      - jobs
    verbs:
      - create
      - patch
      - delete
  # A Lease keeps two runs apart.
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    verbs:
      - get
      - create
      - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $own }}
  namespace: {{ $own }}
  labels:
    {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $own }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ $home }}
{{- end }}
