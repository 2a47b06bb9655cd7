{{- /* Refuses a config that the driver would not start with, or that Helm has already changed the meaning of. */}}

{{- define "rdma.checkKeys" }}
{{- range $key := keys .map | sortAlpha }}
  {{- if not (has $key $.known) }}
    {{- $folded := regexReplaceAll "[-_ ]" (lower $key) "" }}
    {{- range $.known }}
      {{- if eq (lower .) (lower $key) }}{{ fail (printf "%s: write the key %q as %q" $.path $key .) }}{{ end }}
    {{- end }}
    {{- range list "access" "requireActive" "maxSharesPerRequest" "perHCA" "rdmaDevices" "pciAddresses" "functionTypes" }}
      {{- if or (hasPrefix (lower .) $folded) (and (ge (len $folded) 5) (hasPrefix $folded (lower .))) }}
        {{- fail (printf "%s: the key %q is unknown here; if you mean %q, see docs/config.md for its place" $.path $key .) }}
      {{- end }}
    {{- end }}
    {{- if $.strict }}
      {{- fail (printf "%s: the key %q is unknown, and without selectors a pool takes every HCA; use one of %v" $.path $key $.known) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- $config := .Values.config }}
{{- $selectorKeys := list "vendors" "deviceIDs" "drivers" "ifNames" "linkTypes" "rdmaDevices" "pciAddresses" "functionTypes" }}
{{- $poolKeys := list "resourcePrefix" "resourceName" "rdmaHcaMax" "devices" "selectors" "access" "requireActive" "maxSharesPerRequest" "perHCA" }}
{{- include "rdma.checkKeys" (dict "path" "config" "map" $config "known" (list "periodicUpdateInterval" "configList")) }}
{{- range $i, $pool := $config.configList }}
  {{- $path := printf "config.configList[%d]" $i }}
  {{- $selects := or (hasKey $pool "selectors") (hasKey $pool "devices") }}
  {{- $selectors := $pool.selectors | default dict }}
  {{- include "rdma.checkKeys" (dict "path" $path "map" $pool "known" $poolKeys "strict" (not $selects)) }}
  {{- include "rdma.checkKeys" (dict "path" (printf "%s.selectors" $path) "map" $selectors "known" $selectorKeys) }}
  {{- if not $pool.resourceName }}{{ fail (printf "%s: resourceName is missing; name the pool" $path) }}{{ end }}
  {{- $filled := false }}
  {{- range $selectorKeys }}{{ if get $selectors . }}{{ $filled = true }}{{ end }}{{ end }}
  {{- if and $filled $pool.devices }}
    {{- fail (printf "%s: a pool cannot have both devices and selectors; move the names to selectors.ifNames" $path) }}
  {{- else if and $selects (not $filled) (not $pool.devices) }}
    {{- fail (printf "%s: devices and selectors are empty; fill in a list, or remove both keys to take every HCA" $path) }}
  {{- end }}
  {{- range $key := list "vendors" "deviceIDs" }}
    {{- range get $selectors $key | default list }}
      {{- if not (kindIs "string" .) }}
        {{- fail (printf "%s.selectors.%s: %v is a number, and Helm reads 0x1017 as 4119; quote each ID, as in \"1017\"" $path $key .) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- $subdomain := `[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*` }}
{{- $names := dict }}
{{- $classes := dict }}
{{- range include "rdma.pools" . | fromJsonArray }}
  {{- if hasKey $names .full }}{{ fail (printf "config: two pools are named %q; rename one" .full) }}{{ end }}
  {{- $_ := set $names .full true }}
  {{- /* The legacy plugin leaves out a pool with a bad name and serves the others, as the original did. */}}
  {{- if ne $.Values.mode "legacy" }}
    {{- if or (not (regexMatch (printf `^%s/[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$` $subdomain) .full))
        (gt (len .prefix) 64) (contains "kubernetes.io/" .full) (hasPrefix "requests." .full) }}
      {{- fail (printf "config: Kubernetes refuses the pool name %q; use a lower-case DNS name of up to 64 characters as resourcePrefix, and up to 63 letters, digits and inner -_. as resourceName" .full) }}
    {{- end }}
    {{- if or (not (regexMatch (printf "^%s$" $subdomain) .class)) (gt (len .class) 253) }}
      {{- fail (printf "dra.deviceClassNames: %q is no DeviceClass name; use a lower-case DNS name" .class) }}
    {{- end }}
    {{- if hasKey $classes .class }}
      {{- fail (printf "pools %q and %q would both get the DeviceClass %q; name one in dra.deviceClassNames" (get $classes .class) .full .class) }}
    {{- end }}
    {{- $_ := set $classes .class .full }}
  {{- end }}
{{- end }}
{{- range keys .Values.dra.deviceClassNames }}
  {{- if not (hasKey $names .) }}{{ fail (printf "dra.deviceClassNames: there is no pool %q; use one of %v" . (keys $names | sortAlpha)) }}{{ end }}
{{- end }}
