{{- /*
Warns of a limit that can never be placed. A warning goes to whoever creates the object, which for most pods is a
controller, so the built-in workloads are looked at too. Mode legacy has no object outside its namespace, so that
it can be installed without rights on the cluster. "helm upgrade --reuse-values" can leave warnLimits unset.
*/}}
{{- $lacking := include "rdma.lacksPolicy" (dict "root" . "kind" "ValidatingAdmissionPolicy") }}
{{- if and (ne .Values.mode "legacy") (dig "warnLimits" true .Values.dra) (not $lacking) }}
{{- $limits := include "rdma.limits" . | fromJson }}
{{- /* A CEL expression may have 100,000 characters, which hold 128 of the longest names with their advice. */}}
{{- range $i, $resources := keys $limits | sortAlpha | chunk 128 }}
{{- $name := printf "%s%s-warn-limits" (include "rdma.clusterName" $) (eq $i 0 | ternary "" (printf "-%d" $i)) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "rdma.labels" $ | nindent 4 }}
spec:
  # This must never stand in the way of a pod.
  failurePolicy: Ignore
  matchConstraints:
    {{- include "rdma.matchDefaults" $ | nindent 4 }}
    resourceRules:
      - apiGroups:
          - ""
        apiVersions:
          - v1
        resources:
          - pods
        operations:
          - CREATE
        scope: "*"
      - apiGroups:
          - batch
        apiVersions:
          - v1
        resources:
          - jobs
        operations:
          - CREATE
        scope: "*"
      - apiGroups:
          - apps
        apiVersions:
          - v1
        resources:
          - deployments
          - statefulsets
          - daemonsets
        operations:
          - CREATE
          - UPDATE
        scope: "*"
  {{- /* A match condition cannot use the policy's variables. */}}
  {{- $pod := `(request.kind.kind == "Pod" ? dyn(object).spec : dyn(object).spec.template.spec)` }}
  {{- $containers := printf "(%s.?containers.orValue([]) + %s.?initContainers.orValue([]))" $pod $pod }}
  matchConditions:
    - name: asks-for-a-pool
      expression: >-
        {{ $containers }}.exists(c, c.?resources.?limits.orValue({}).exists(name, name in {{ toJson $resources }}))
  variables:
    # A pod's limits have been lowered by now, and a template's will be.
    - name: most
      expression: >-
        request.kind.kind == "Pod" ?
        { {{- range $resources }}{{ $limit := get $limits . }}{{ toJson . }}:{{ $limit.placed }},{{ end -}} } :
        { {{- range $resources }}{{ $limit := get $limits . }}{{ toJson . }}:{{ max $limit.placed $limit.lowered }},{{ end -}} }
    - name: advice
      expression: >-
        { {{- range $resources }}{{ $limit := get $limits . }}{{ toJson . }}:{{ toJson $limit.advice }},{{ end -}} }
    # The warnings of each container that has any. Kubernetes 1.34 has no function that would flatten the lists.
    - name: found
      expression: >-
        {{ $containers }}.map(c,
          c.?resources.?limits.orValue({}).map(name,
            name in variables.most && quantity(string(c.resources.limits[name])).asApproximateFloat() > double(variables.most[name]),
            string(name) + ": " + string(c.resources.limits[name]) + " in container " + string(c.name) +
              " can never be placed; " + variables.advice[name])
        ).filter(warnings, size(warnings) > 0)
  validations:
    - expression: size(variables.found) == 0
      messageExpression: string(variables.found[0][0])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "rdma.labels" $ | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions:
    - Warn
{{- end }}
{{- end }}
