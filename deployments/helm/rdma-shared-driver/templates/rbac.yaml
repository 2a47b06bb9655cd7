{{- $name := include "rdma.clusterName" . | quote }}
{{- $namespace := quote .Release.Namespace }}
{{- $labels := include "rdma.labels" . }}
{{- $account := include "rdma.serviceAccount" . }}
{{- $dra := ne .Values.mode "legacy" }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $account }}
  namespace: {{ $namespace }}
  labels:
    {{- $labels | nindent 4 }}
{{- end }}
{{- if or $dra (include "rdma.legacyReadsNode" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  {{- if $dra }}
  - apiGroups:
      - resource.k8s.io
    resources:
      - resourceslices
    verbs:
      - list
      - watch
      - create
      - update
      - delete
  - apiGroups:
      - resource.k8s.io
    resources:
      - resourceclaims
    verbs:
      - get
  {{- end }}
  # The driver follows its own Node, which has the labels and the cordon, and owns the slices.
  - apiGroups:
      - ""
    resources:
      - nodes
    verbs:
      - get
      - watch
  # A pool's range must not cut pods off from Services.
  - apiGroups:
      - networking.k8s.io
    resources:
      - servicecidrs
    verbs:
      - list
  # A pod's Events are in the pod's namespace.
  - apiGroups:
      - ""
    resources:
      - events
    verbs:
      - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $account }}
    namespace: {{ $namespace }}
{{- end }}
{{- if $dra }}
---
# A Node has no namespace, so its Events go to the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: default
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups:
      - ""
    resources:
      - events
    verbs:
      - create
      - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: default
  labels:
    {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $account }}
    namespace: {{ $namespace }}
{{- end }}
{{- if and (.Capabilities.APIVersions.Has "security.openshift.io/v1") (ne $account "default") }}
{{- $scc := printf "%s-scc" (include "rdma.fullname" .) | quote }}
---
# OpenShift admits a pod with hostNetwork and hostPath only under the SCC "privileged". That allows the pod more, and
# does not make it privileged. The right is not given to the default service account, which other pods use.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $scc }}
  namespace: {{ $namespace }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups:
      - security.openshift.io
    resources:
      - securitycontextconstraints
    resourceNames:
      - privileged
    verbs:
      - use
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $scc }}
  namespace: {{ $namespace }}
  labels:
    {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $scc }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $account }}
    namespace: {{ $namespace }}
{{- end }}
