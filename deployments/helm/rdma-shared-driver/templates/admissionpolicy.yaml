{{- if and (ne .Values.mode "legacy") .Values.dra.admissionPolicy }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "rdma.clusterName" . | quote }}
  labels: {{- include "rdma.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: is-the-driver
      expression: >-
        request.userInfo.username == {{ printf "system:serviceaccount:%s:%s" .Release.Namespace (include "rdma.serviceAccount" .) | toJson }}
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    # The driver and the node of a slice are immutable, so one version of it tells.
    - name: spec
      expression: '(request.operation == "DELETE" ? oldObject : object).spec'
  validations:
    - expression: variables.spec.driver == "shared.dra.rdma"
      message: this service account may change only the ResourceSlices of shared.dra.rdma
    - expression: variables.node != "" && variables.spec.?nodeName.orValue("") == variables.node
      message: this token may change only the ResourceSlices of the node that its pod runs on
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "rdma.clusterName" . | quote }}
  labels: {{- include "rdma.labels" . | nindent 4 }}
spec:
  policyName: {{ include "rdma.clusterName" . | quote }}
  validationActions: [Deny]
{{- end }}
