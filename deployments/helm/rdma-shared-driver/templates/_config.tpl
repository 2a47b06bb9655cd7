{{/* The config as JSON. In the values it may be a string that holds JSON or YAML, as --set-file gives it. */}}
{{- define "rdma.config" -}}
{{- $config := .Values.config -}}
{{- if kindIs "string" $config -}}
  {{- $text := trimPrefix "\ufeff" $config -}}
  {{- $config = fromJson $text -}}
  {{- if $config.Error -}}
    {{- /* YAML also takes JSON with trailing commas, but knows no // comments. */ -}}
    {{- $config = regexReplaceAll `(?m)(^|\s)//[^\n]*` $text "" | fromYaml -}}
  {{- end -}}
  {{- if $config.Error }}{{ fail (printf "config: the string is neither JSON nor YAML: %s" $config.Error) }}{{ end -}}
{{- end -}}
{{- toJson $config -}}
{{- end }}

{{/* The entries of configList as JSON, each with its prefix, its full name and its DeviceClass's name added. */}}
{{- define "rdma.entries" -}}
{{- $entries := (include "rdma.config" . | fromJson).configList -}}
{{- range $entries -}}
  {{- $prefix := .resourcePrefix | default "rdma" -}}
  {{- $full := printf "%s/%s" $prefix .resourceName -}}
  {{- $class := printf "%s.%s" (regexReplaceAll "[^a-z0-9]" (lower (toString .resourceName)) "-") $prefix -}}
  {{- $_ := mergeOverwrite . (dict "prefix" $prefix "full" $full "class" (get $.Values.dra.deviceClassNames $full | default $class)) -}}
{{- end -}}
{{- toJson $entries -}}
{{- end }}

{{/* One entry for each full name, as a JSON map. A name may have an entry for each group of nodes. */}}
{{- define "rdma.pools" -}}
{{- $pools := dict -}}
{{- range include "rdma.entries" . | fromJsonArray }}{{ $_ := set $pools .full . }}{{ end -}}
{{- toJson $pools -}}
{{- end }}

{{/* Not empty if the legacy plugin runs and reads its Node. Only then does it get a token. */}}
{{- define "rdma.legacyReadsNode" -}}
{{- if ne .Values.mode "dra" -}}
  {{- if or .Values.legacy.watchNode (include "rdma.checkSchedule" .) }}true{{ end -}}
  {{- range include "rdma.entries" . | fromJsonArray }}{{ if .nodeSelector }}true{{ end }}{{ end -}}
{{- end -}}
{{- end }}

{{/* Not empty if a pool has podLimits. Only then may the pods write the host's cgroups. */}}
{{- define "rdma.hasPodLimits" -}}
{{- range include "rdma.entries" . | fromJsonArray }}{{ if .podLimits }}true{{ end }}{{ end -}}
{{- end }}
