{{- /*
Closes each pool of allowedNamespaces to all other namespaces. The match condition picks what asks for the pool, and
all of that is refused. An error in the condition would refuse any pod or claim, so it guards each field that it reads.
*/}}
{{- $pools := include "rdma.pools" . | fromJson }}
{{- $dra := ne .Values.mode "legacy" }}
{{- range $name, $namespaces := .Values.allowedNamespaces }}
{{- $pool := get $pools $name }}
{{- if not $pool }}{{ fail (printf "allowedNamespaces: there is no pool %q; use one of %v" $name (keys $pools | sortAlpha)) }}{{ end }}
{{- if include "rdma.lacksPolicy" (dict "root" $ "kind" "ValidatingAdmissionPolicy") }}
  {{- fail "allowedNamespaces needs ValidatingAdmissionPolicy, from Kubernetes 1.30; remove it, and give the other namespaces a quota of 0" }}
{{- end }}
{{- if include "rdma.checkSchedule" $ }}
  {{- $namespaces = append ($namespaces | default list) (include "rdma.checkNamespace" $) }}
{{- end }}
{{- /* The name of the pool in ResourceSlices ends with this. */}}
{{- $hash := sha256sum $name | trunc 8 }}
{{- $policy := printf "%s-allowed-%s" (include "rdma.clusterName" $) $hash }}
{{- $resources := list $name (printf "deviceclass.resource.kubernetes.io/%s" $pool.class) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $policy }}
  labels:
    {{- include "rdma.labels" $ | nindent 4 }}
  # kubectl rdma why reads this, and the namespaceSelector.
  annotations:
    shared.dra.rdma/closed-pool: {{ quote $name }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    {{- if $namespaces }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values:
            {{- toYaml $namespaces | nindent 12 }}
    {{- else }}
    namespaceSelector: {}
    {{- end }}
    # What these ask for cannot change later.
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
      {{- if $dra }}
      - apiGroups:
          - resource.k8s.io
        apiVersions:
          - v1
        resources:
          - resourceclaims
          - resourceclaimtemplates
        operations:
          - CREATE
        scope: "*"
      - apiGroups:
          - resource.k8s.io
        apiVersions:
          - v1
        resources:
          - resourceclaims/status
        operations:
          - UPDATE
        scope: "*"
      {{- end }}
  {{- /* A match condition cannot use variables. */}}
  {{- $devices := `(request.kind.kind == "ResourceClaim" ? dyn(object).spec : dyn(object).spec.spec).devices` }}
  matchConditions:
    # A claim without requests has a null for them. An update counts if it allocates the pool, or reserves it for one
    # more pod. That holds for any DeviceClass, and for a claim from before this policy.
    - name: asks-for-the-pool
      expression: >-
        request.kind.kind == "Pod" ?
          (dyn(object).spec.containers + dyn(object).spec.?initContainers.orValue([])).exists(c,
            [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
              {{ toJson $resources }}.exists(name, name in amounts && string(amounts[name]) != "0"))) :
        request.operation == "CREATE" ?
          has({{ $devices }}.requests) && {{ $devices }}.requests != null &&
          {{ $devices }}.requests.exists(r,
            r.?exactly.?deviceClassName.orValue("") == {{ toJson $pool.class }} ||
            r.?firstAvailable.orValue([]).exists(way, way.deviceClassName == {{ toJson $pool.class }})) :
        dyn(object).?status.?allocation.?devices.?results.orValue([]).exists(r,
          r.driver == "shared.dra.rdma" && r.pool.endsWith({{ printf "-%s" $hash | toJson }})) &&
        (!dyn(oldObject).?status.?allocation.hasValue() ||
          dyn(object).status.?reservedFor.orValue([]).exists(pod,
            !dyn(oldObject).status.?reservedFor.orValue([]).exists(old, old.uid == pod.uid)))
  validations:
    - expression: "false"
      reason: Forbidden
      message: {{ printf "the pool %s is closed to this namespace; an admin can add it to the chart's allowedNamespaces" $name | toJson }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $policy }}
  labels:
    {{- include "rdma.labels" $ | nindent 4 }}
spec:
  policyName: {{ quote $policy }}
  validationActions:
    - Deny
{{- end }}
