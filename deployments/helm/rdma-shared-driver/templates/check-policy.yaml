{{- /* RBAC cannot name a command or a field. Without this policy, the check's account would be root on every node. */}}
{{- if include "rdma.checkSchedule" . }}
{{- $name := include "rdma.checkNamespace" . }}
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
          - ""
        apiVersions:
          - v1
        resources:
          - pods/exec
        operations:
          - CONNECT
        scope: "*"
      - apiGroups:
          - ""
        apiVersions:
          - v1
        resources:
          - nodes
          - nodes/status
        operations:
          - UPDATE
        scope: "*"
  matchConditions:
    - name: is-the-check
      expression: >-
        request.userInfo.username == {{ printf "system:serviceaccount:%s:%s" .Release.Namespace (include "rdma.checkName" .) | toJson }}
  variables:
    - name: isNode
      expression: request.resource.resource == "nodes"
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    # The API server writes the first two itself.
    - name: openMetadata
      expression: '["resourceVersion", "managedFields", "annotations"]'
    - name: openAnnotations
      {{- if .Values.check.cordon }}
      expression: '["shared.dra.rdma/cordon", "shared.dra.rdma/cordon-notes"]'
      {{- else }}
      expression: '[""]'
      {{- end }}
    # Each pair is compared in both directions, so that a key can be neither added nor removed.
    - name: pairs
      expression: '[[variables.new, variables.old], [variables.old, variables.new]]'
  validations:
    - expression: >-
        variables.isNode || request.namespace == {{ toJson $name }} || (
          variables.new.command == ["/bin/rdma-probe", "/status"] &&
          variables.new.?container.orValue("") == "main" &&
          !variables.new.?stdin.orValue(false) &&
          request.name.startsWith({{ include "rdma.fullname" . | trunc 50 | toJson }}))
      message: the scheduled check may only read the report of the driver's pods
    - expression: >-
        !variables.isNode || variables.pairs.all(p,
          p[0].?spec.orValue({}) == p[1].?spec.orValue({}) &&
          p[0].metadata.all(key, key in variables.openMetadata || key in p[1].metadata && p[0].metadata[key] == p[1].metadata[key]) &&
          p[0].metadata.?annotations.orValue({}).all(key, key in variables.openAnnotations ||
            key in p[1].metadata.?annotations.orValue({}) && p[0].metadata.annotations[key] == p[1].metadata.annotations[key]) &&
          p[0].status.all(key, key == "conditions" || key in p[1].status && p[0].status[key] == p[1].status[key]) &&
          p[0].status.?conditions.orValue([]).all(c, c.type == "RDMAFabricReady" || c in p[1].status.?conditions.orValue([])))
      message: the scheduled check may change nothing on a Node but its condition RDMAFabricReady and, with check.cordon, the cordon of HCAs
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
