{{- /*
Refuses the usual mistakes that values.schema.json cannot see, and all that the driver cannot: a value that Helm has
changed, and a key that the driver would read and the chart would not. The driver checks the rest.
Helm renders files in reverse order of their names, so this runs before any other template reads the config.
*/}}

{{- /* Refuses a .map that is none, or that has one of the keys .known in another letter case. */}}
{{- define "rdma.checkKeys" }}
{{- if not (kindIs "map" .map) }}{{ fail (printf "%s: %.80s must be a map; see docs/reference/config.md" .path (toJson .map)) }}{{ end }}
{{- range $key, $_ := .map }}
  {{- range $.known }}
    {{- if and (ne . $key) (eq (lower .) (lower $key | trim)) }}{{ fail (printf "%s: write the key %q as %q" $.path $key .) }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Refuses a number or a boolean among .values, which is a list or a single value. */}}
{{- define "rdma.checkQuoted" }}
{{- range kindIs "slice" .values | ternary .values (list .values) }}
  {{- if or (kindIs "float64" .) (kindIs "bool" .) }}
    {{- fail (printf "%s: %v is a number or a boolean, and Helm reads 0x1017 as 4119 and yes as true; quote it, as in \"1017\"" $.path .) }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Refuses .entries of a network whose families do not fit. They are a list, or a single entry. */}}
{{- define "rdma.checkFamilies" }}
{{- $families := dict }}
{{- range $i, $entry := kindIs "slice" .entries | ternary .entries (list .entries) }}
  {{- $path := printf "%s[%d]" $.path $i }}
  {{- $isIPv6 := contains ":" $entry.hosts }}
  {{- if and $isIPv6 $entry.pods }}
    {{- fail (printf "%s: hosts %s is IPv6, where a pod takes an address in its node's /64; leave pods out" $path $entry.hosts) }}
  {{- else if and (not $isIPv6) (or (not $entry.pods) (contains ":" (toString $entry.pods))) }}
    {{- fail (printf "%s: hosts %s is IPv4, and needs an IPv4 pods; write it as {hosts: 192.168.0.0/21, pods: 198.18.0.0/15}" $path $entry.hosts) }}
  {{- end }}
  {{- $_ := set $families (toString $isIPv6) true }}
  {{- if gt (len $families) 1 }}
    {{- fail (printf "%s: the entries mix IPv4 and IPv6; keep those of one family, and put the others in a pool of their own" $path) }}
  {{- end }}
{{- end }}
{{- end }}

{{- $config := include "rdma.config" . | fromJson }}
{{- $keys := .Files.Get "config-keys.yaml" | fromYaml }}
{{- include "rdma.checkKeys" (dict "path" "config" "map" $config "known" $keys.top) }}
{{- if not (and $config.configList (kindIs "slice" $config.configList)) }}{{ fail "config: there is no pool; add a configList with at least one" }}{{ end }}
{{- range $i, $pool := $config.configList }}
  {{- $path := printf "config.configList[%d]" $i }}
  {{- include "rdma.checkKeys" (dict "path" $path "map" $pool "known" $keys.pool) }}
  {{- range $key, $map := pick $pool "selectors" "exclude" "nodeSelector" }}
    {{- $known := eq $key "nodeSelector" | ternary (list) $keys.selectors }}
    {{- include "rdma.checkKeys" (dict "path" (printf "%s.%s" $path $key) "map" ($map | default dict) "known" $known) }}
  {{- end }}
  {{- $selectors := $pool.selectors | default dict }}
  {{- if not $pool.resourceName }}{{ fail (printf "%s: resourceName is missing; name the pool" $path) }}{{ end }}
  {{- range $key, $values := pick $pool "resourcePrefix" "resourceName" "devices" }}
    {{- include "rdma.checkQuoted" (dict "path" (printf "%s.%s" $path $key) "values" $values) }}
  {{- end }}
  {{- include "rdma.checkQuoted" (dict "path" (printf "%s.nodeSelector" $path) "values" (values ($pool.nodeSelector | default dict))) }}
  {{- if and (hasKey $pool "env") (not (kindIs "map" $pool.env)) }}
    {{- fail (printf "%s.env: write \"NAME: value\" pairs, such as {NCCL_DEBUG: INFO}" $path) }}
  {{- end }}
  {{- range $name, $value := $pool.env }}
    {{- include "rdma.checkQuoted" (dict "path" (printf "%s.env.%s" $path $name) "values" $value) }}
  {{- end }}
  {{- if and $pool.network (not $.Values.cdi.hook) }}
    {{- fail (printf "%s: network needs the hook, which makes the interfaces; set cdi.hook=true" $path) }}
  {{- else if and $pool.network (ne $.Values.mode "dra") (not $.Values.cdi.enabled) }}
    {{- fail (printf "%s: network needs CDI, through which the legacy plugin names the hook; set cdi.enabled=true" $path) }}
  {{- end }}
  {{- /* No schema has looked into a config that is a string, so there the driver checks the entries. */}}
  {{- if and $pool.network (kindIs "map" $.Values.config) }}
    {{- include "rdma.checkFamilies" (dict "path" (printf "%s.network.addresses" $path) "entries" $pool.network.addresses) }}
  {{- end }}
  {{- $filled := false }}
  {{- range $key := $keys.selectors }}
    {{- if get $selectors $key }}{{ $filled = true }}{{ end }}
    {{- if ne $key "linkTypes" }}
      {{- include "rdma.checkQuoted" (dict "path" (printf "%s.selectors.%s" $path $key) "values" (get $selectors $key)) }}
      {{- include "rdma.checkQuoted" (dict "path" (printf "%s.exclude.%s" $path $key) "values" (get ($pool.exclude | default dict) $key)) }}
    {{- end }}
  {{- end }}
  {{- if not (or (hasKey $pool "selectors") (hasKey $pool "devices")) }}
    {{- range $key, $_ := $pool }}
      {{- if not (has $key $keys.pool) }}{{ fail (printf "%s: the key %q is unknown, and without selectors a pool takes every HCA; use one of %v" $path $key $keys.pool) }}{{ end }}
    {{- end }}
  {{- else if and $filled $pool.devices }}
    {{- fail (printf "%s: a pool cannot have both devices and selectors; move the names to selectors.ifNames" $path) }}
  {{- else if not (or $filled $pool.devices) }}
    {{- fail (printf "%s: devices and selectors are empty; fill in a list, or remove both keys to take every HCA" $path) }}
  {{- end }}
{{- end }}

{{- $seen := dict }}
{{- range include "rdma.entries" . | fromJsonArray }}
  {{- $where := printf "%s %s" .full (.nodeSelector | default dict | toJson) }}
  {{- if or (hasKey $seen $where) (hasKey $seen (printf "%s {}" .full)) }}
    {{- fail (printf "config: two pools are named %q, and the first applies on every node that the second would; rename one, or give each its own nodeSelector and put the narrower first" .full) }}
  {{- end }}
  {{- $_ := set $seen $where true }}
{{- end }}

{{- $pools := include "rdma.pools" . | fromJson }}
{{- range keys .Values.dra.deviceClassNames }}
  {{- if not (hasKey $pools .) }}{{ fail (printf "dra.deviceClassNames: there is no pool %q; use one of %v" . (keys $pools | sortAlpha)) }}{{ end }}
{{- end }}
{{- /* The legacy plugin leaves out a pool with a bad name and serves the others, as the original did. */}}
{{- if ne .Values.mode "legacy" }}
  {{- $subdomain := `[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*` }}
  {{- $classes := dict }}
  {{- range $pools }}
    {{- $wellFormed := regexMatch (printf `^%s/[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$` $subdomain) .full }}
    {{- if or (not $wellFormed) (gt (len .prefix) 64) (contains "kubernetes.io/" .full) (hasPrefix "requests." .full) }}
      {{- fail (printf "config: Kubernetes refuses the pool name %q; use a lower-case DNS name of up to 64 characters as resourcePrefix, and up to 63 letters, digits and inner -_. as resourceName" .full) }}
    {{- else if or (not (regexMatch (printf "^%s$" $subdomain) .class)) (gt (len .class) 253) }}
      {{- fail (printf "dra.deviceClassNames: %q is no DeviceClass name; use a lower-case DNS name" .class) }}
    {{- else if hasKey $classes .class }}
      {{- fail (printf "pools %q and %q would both get the DeviceClass %q; name one in dra.deviceClassNames" (get $classes .class) .full .class) }}
    {{- end }}
    {{- $_ := set $classes .class .full }}
  {{- end }}
{{- end }}
