{{- if and (ne .Values.mode "legacy") .Values.dra.admissionPolicy }}
{{- $name := include "rdma.clusterName" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "rdma.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "rdma.matchDefaults" . | nindent 4 }}
    resourceRules:
      - apiGroups:
          - resource.k8s.io
        apiVersions:
          - v1
        resources:
          - resourceslices
        operations:
          - CREATE
          - UPDATE
          - DELETE
        scope: "*"
  matchConditions:
    # Whoever has a node also has its kubelet's credentials, which may write slices too.
    - name: is-the-driver-or-a-kubelet
      expression: >-
        request.userInfo.username == {{ printf "system:serviceaccount:%s:%s" .Release.Namespace (include "rdma.serviceAccount" .) | toJson }} ||
        (request.userInfo.username.startsWith("system:node:") && request.operation != "DELETE" && object.spec.driver == "shared.dra.rdma")
  variables:
    - name: node
      expression: >-
        request.userInfo.username.startsWith("system:node:") ? request.userInfo.username.substring(size("system:node:")) :
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    # The driver, the node and the pool's name of a slice are immutable, so one version of it tells.
    - name: spec
      expression: '(request.operation == "DELETE" ? oldObject : object).spec'
  validations:
    - expression: variables.spec.driver == "shared.dra.rdma"
      message: this service account may change only the ResourceSlices of shared.dra.rdma
    - expression: variables.node != "" && variables.spec.?nodeName.orValue("") == variables.node
      message: this token may change only the ResourceSlices of the node that its pod runs on
    # A pool is named <node>/<ID>, and a slice in another node's pool would spoil that pool. The driver's dry run has a
    # name without a slash. It shortens a node's name of 190 characters or more, with a hash that CEL cannot compute.
    - expression: >-
        request.operation == "DELETE" ||
        !variables.spec.pool.name.contains("/") ||
        variables.spec.pool.name.startsWith(variables.node + "/") ||
        (size(variables.node) >= 190 &&
          variables.spec.pool.name.matches("^" + variables.node.substring(0, 54).replace(".", "-").find(".*[^-]") + "-[0-9a-f]{8}/"))
      message: this token may not write a ResourceSlice under another node's pool name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "rdma.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions:
    - Deny
{{- end }}
