{{/* "true" if the cluster lacks the admission policy of .kind. Plain "helm template" knows no kinds, and so cannot tell. */}}
{{- define "rdma.lacksPolicy" -}}
{{- $apis := .root.Capabilities.APIVersions -}}
{{- $knowsKinds := or ($apis.Has "apps/v1/DaemonSet") ($apis.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") -}}
{{- if and $knowsKinds (not ($apis.Has (printf "admissionregistration.k8s.io/v1/%s" .kind))) }}true{{ end -}}
{{- end }}

{{/* "true" if large limits are lowered. "helm upgrade --reuse-values" can leave fitLimits unset. */}}
{{- define "rdma.fitsLimits" -}}
{{- $wanted := and (eq .Values.mode "dra") (ne .Values.dra.layout "slots") (dig "fitLimits" true .Values.dra) -}}
{{- $lacking := include "rdma.lacksPolicy" (dict "root" . "kind" "MutatingAdmissionPolicy") -}}
{{- if and $wanted (semverCompare ">=1.36-0" .Capabilities.KubeVersion.Version) (not $lacking) }}true{{ end -}}
{{- end }}

{{/*
What becomes of a count in a container's limits, as JSON by resource name:
  placed      the largest count that the scheduler can place on some node
  everywhere  the largest that it can place on all nodes; limits-fit.yaml lowers one above that
  lowered     the largest that limits-fit.yaml lowers
  advice      what to do about one that is neither placed nor lowered
Where a name has several entries, a count is lowered only if each entry would have it so, or can place it.
*/}}
{{- define "rdma.limits" -}}
{{- $fit := include "rdma.fitsLimits" . -}}
{{- $devicesInAClaim := 32 -}}
{{- $limits := dict -}}
{{- range include "rdma.entries" . | fromJsonArray -}}
  {{- $shares := int .rdmaHcaMax -}}
  {{- $placed := min (.maxSharesPerRequest | default 1) $shares -}}
  {{- $advice := printf "ask for 1, which gives the same devices; or claim the DeviceClass %s with capacity.requests.shares; or use the chart's mode both" .class -}}
  {{- if and .perHCA (or (ne $.Values.mode "dra") (eq $.Values.dra.layout "slots")) -}}
    {{- $placed = 0 -}}
    {{- $advice = printf "this pool has perHCA: claim the DeviceClass %s, in the capacity layout" .class -}}
  {{- else if .perHCA -}}
    {{- $placed = $devicesInAClaim -}}
    {{- $advice = "this pool has perHCA: ask for no more than a node has HCAs" -}}
  {{- else if ne $.Values.mode "dra" -}}
    {{- $placed = $shares -}}
    {{- $advice = printf "a node has %d shares; ask for 1, which gives the same devices, or raise rdmaHcaMax" $shares -}}
  {{- else if eq $.Values.dra.layout "slots" -}}
    {{- $placed = min $shares $.Values.dra.maxSlots $devicesInAClaim -}}
    {{- $advice = printf "the most is %d; ask for 1, which gives the same devices, or use the chart's mode both" $placed -}}
  {{- end -}}
  {{- $lowered := $placed -}}
  {{- if and $fit (not .perHCA) }}{{ $lowered = max $placed (div $shares 2) }}{{ end -}}
  {{- $limit := dict "placed" $placed "everywhere" $placed "lowered" $lowered "advice" $advice "perHCA" .perHCA -}}
  {{- $other := get $limits .full -}}
  {{- if and $other (not $shares) -}}
    {{- /* An entry without shares takes no pod, and so has no say. */ -}}
    {{- $limit = $other -}}
  {{- else if and $other $other.placed -}}
    {{- $limit = dict "placed" (max $placed $other.placed) "everywhere" (min $placed $other.everywhere) "lowered" (min $lowered $other.lowered)
        "advice" (gt (int $placed) (int $other.placed) | ternary $advice $other.advice) "perHCA" (or .perHCA $other.perHCA) -}}
  {{- end -}}
  {{- $_ := set $limits .full $limit -}}
  {{- /* Kubernetes gives every DeviceClass a resource name too. */ -}}
  {{- if eq $.Values.mode "dra" }}{{ $_ := set $limits (printf "deviceclass.resource.kubernetes.io/%s" .class) $limit }}{{ end -}}
{{- end -}}
{{- toJson $limits -}}
{{- end }}

{{/* What the API server would add to a policy's matchConstraints. Argo CD takes an added field for a difference. */}}
{{- define "rdma.matchDefaults" -}}
matchPolicy: Equivalent
namespaceSelector: {}
objectSelector: {}
{{- end }}
