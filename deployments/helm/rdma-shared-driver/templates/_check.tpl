{{/* The scheduled check's schedule, or nothing. "helm upgrade --reuse-values" can leave check, or some of its keys, unset. */}}
{{- define "rdma.checkSchedule" -}}
{{- (.Values.check).schedule | default "" | trim -}}
{{- end }}

{{/* The name of its CronJob, which can have 52 characters, and of its service account. */}}
{{- define "rdma.checkName" -}}
{{- include "rdma.fullname" . | trunc 46 | trimSuffix "-" -}}-check
{{- end }}

{{/* The namespace of its pods, which is also the name of its objects that have none. */}}
{{- define "rdma.checkNamespace" -}}
{{- include "rdma.clusterName" . | replace "." "-" | trunc 57 | trimSuffix "-" -}}-check
{{- end }}

{{/*
A run needs no HCA, so any node that works will do. A toleration with no key, or of Kubernetes' own taints, would let it
go to a dead node. The scheduler prefers such an empty node, and so would send every run there.
*/}}
{{- define "rdma.checkPlacement" -}}
{{- $tolerations := list -}}
{{- range .Values.tolerations -}}
  {{- if and .key (not (hasPrefix "node.kubernetes.io/" .key)) -}}
    {{- $tolerations = append $tolerations . -}}
  {{- end -}}
{{- end -}}
{{- $spec := pick .Values "imagePullSecrets" -}}
{{- $_ := set $spec "nodeSelector" (dict "kubernetes.io/os" "linux") -}}
{{- $_ := set $spec "tolerations" $tolerations -}}
{{- toYaml $spec -}}
{{- end }}

{{- define "rdma.checkMaxAgeSeconds" -}}
{{- $maxAge := .Values.check.maxAge | default "24h" -}}
{{- $unit := get (dict "m" 60 "h" 3600 "d" 86400) (regexFind "[mhd]$" $maxAge) -}}
{{- mul (regexFind "^[0-9]+" $maxAge) $unit -}}
{{- end }}
