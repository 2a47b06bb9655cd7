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

{{- define "rdma.checkMaxAgeSeconds" -}}
{{- $maxAge := .Values.check.maxAge | default "24h" -}}
{{- $unit := get (dict "m" 60 "h" 3600 "d" 86400) (regexFind "[mhd]$" $maxAge) -}}
{{- mul (regexFind "^[0-9]+" $maxAge) $unit -}}
{{- end }}
