{{- /*
A request never gets one device twice, so "limits: 8" of a pool that is one device would stay Pending. Every share
gives the same nodes, so this lowers such a limit to 1. It leaves a limit of more than half the pool, which is
meant to keep other pods off.
*/}}
{{- $ranges := dict }}
{{- range $resource, $limit := include "rdma.limits" . | fromJson }}
  {{- if and (not $limit.perHCA) (gt $limit.lowered $limit.everywhere) }}
    {{- $_ := set $ranges $resource (list $limit.everywhere $limit.lowered) }}
  {{- end }}
{{- end }}
{{- /* A CEL expression may have 100,000 characters, which hold 256 of the longest names. */}}
{{- range $i, $resources := keys $ranges | sortAlpha | chunk 256 }}
{{- $name := printf "%s%s-fit-limits" (include "rdma.clusterName" $) (eq $i 0 | ternary "" (printf "-%d" $i)) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "rdma.labels" $ | nindent 4 }}
spec:
  # This must never stand in the way of a pod.
  failurePolicy: Ignore
  # A webhook may add a limit later.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    {{- include "rdma.matchDefaults" $ | nindent 4 }}
    resourceRules:
      - apiGroups:
          - ""
        apiVersions:
          - v1
        resources:
          - pods
          - pods/resize
        operations:
          - CREATE
          - UPDATE
        scope: "*"
  matchConditions:
    - name: asks-for-a-pool
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
          c.?resources.?limits.orValue({}).exists(name, name in {{ toJson $resources }}))
  variables:
    # By resource name: the largest limit that can be placed as it is, and the largest that is lowered.
    - name: ranges
      expression: >-
        { {{- range $resources }}{{ toJson . }}:{{ get $ranges . | toJson }},{{ end -}} }
    # What an earlier run has lowered in this pod.
    - name: recorded
      expression: >-
        (request.operation == "CREATE" ? object : oldObject).metadata.?annotations[?"shared.dra.rdma/asked"]
          .orValue("").split(",").filter(asked, asked != "")
    - name: limits
      expression: >-
        ["initContainers", "containers"].map(list,
          dyn(object.spec)[?list].orValue([]).transformList(i, c,
            c.?resources.?limits.orValue({}).transformList(name, amount, name in variables.ranges, {
              "name": string(name),
              "amount": string(amount),
              "request": string(c.resources.?requests[?name].orValue("")),
              "stored": request.operation == "CREATE" ? "" : string(dyn(oldObject.spec)[list][i].resources.limits[name]),
              "path": "/spec/" + list + "/" + string(i) + "/resources/",
              "asked": string(c.name) + ":" + string(name) + "=" + string(amount)
            }))).flatten(2)
    # In a new pod, a limit whose request differs is left for the API server to refuse. A stored limit cannot change,
    # so an update is lowered only where it repeats what was lowered, as a second "kubectl apply" does.
    - name: found
      expression: >-
        variables.limits.filter(l, request.operation == "CREATE" ?
          l.request == l.amount && quantity(l.amount).isInteger() &&
            quantity(l.amount).asInteger() > variables.ranges[l.name][0] &&
            quantity(l.amount).asInteger() <= variables.ranges[l.name][1] :
          l.stored == "1" && l.asked in variables.recorded)
    - name: asked
      expression: variables.recorded + variables.found.map(l, !(l.asked in variables.recorded), l.asked)
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.found) == 0 ? [] :
          variables.found.map(l, JSONPatch{op: "replace", path: l.path + "limits/" + jsonpatch.escapeKey(l.name), value: "1"}) +
          variables.found.map(l, JSONPatch{op: "replace", path: l.path + "requests/" + jsonpatch.escapeKey(l.name), value: "1"}) +
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: "add", path: "/metadata/annotations", value: {}}]) +
          [JSONPatch{op: "add", path: "/metadata/annotations/shared.dra.rdma~1asked", value: variables.asked.join(",")}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "rdma.labels" $ | nindent 4 }}
spec:
  policyName: {{ quote $name }}
{{- end }}
