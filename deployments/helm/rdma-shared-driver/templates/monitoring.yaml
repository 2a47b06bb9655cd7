{{- define "rdma.monitoringMetadata" -}}
name: {{ printf "%s%s" (include "rdma.fullname" .root) (.suffix | default "") | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (dict) (.labels | default dict) (include "rdma.labels" .root | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "rdma.monitoringMetadata" (dict "root" . "labels" $monitoring.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
      app.kubernetes.io/part-of: rdma-shared-driver
  podMetricsEndpoints:
    - interval: {{ $monitoring.podMonitor.interval | quote }}
      # The labels namespace and pod of a series are those of the pod that it is about, and not the driver's.
      honorLabels: true
      # The pods declare no port, so that two can overlap on a node. The address is put together here.
      relabelings:
        - action: keep
          sourceLabels:
            - __meta_kubernetes_pod_label_app_kubernetes_io_component
          regex: dra|legacy
        - action: replace
          sourceLabels:
            - __meta_kubernetes_pod_node_name
          targetLabel: node
        {{- range $plugin := list "dra" "legacy" }}
        {{- range $address, $host := dict "[^:]+" "${1}" ".*:.*" "[${1}]" }}
        - action: replace
          sourceLabels:
            - __meta_kubernetes_pod_label_app_kubernetes_io_component
            - __meta_kubernetes_pod_ip
          regex: {{ printf "%s;(%s)" $plugin $address | quote }}
          targetLabel: __address__
          replacement: {{ printf "%s:%d" $host (int (get $.Values $plugin).port) | quote }}
        {{- end }}
        {{- end }}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "rdma.monitoringMetadata" (dict "root" . "labels" $monitoring.prometheusRule.labels) | nindent 2 }}
{{- $rules := .Files.Get "alerts.yaml" | fromYaml }}
{{- if include "rdma.checkSchedule" . }}
{{- $stale := mul 2 (include "rdma.checkMaxAgeSeconds" .) | toString }}
{{- $group := first $rules.groups }}
{{- $_ := set $group "rules" (concat $group.rules (.Files.Get "check-alerts.yaml" | replace "172800" $stale | fromYamlArray)) }}
{{- end }}
{{- with $url := $monitoring.prometheusRule.runbookURL }}
{{- range (first $rules.groups).rules }}
{{- $_ := set .annotations "runbook_url" (replace "docs/runbook.md" $url .annotations.runbook_url) }}
{{- end }}
{{- end }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rdma.monitoringMetadata" (dict "root" . "labels" $monitoring.dashboard.labels "suffix" "-dashboard") | nindent 2 }}
data:
  rdma-shared-driver.json: |
    {{- .Files.Get "dashboards/pools.json" | trim | nindent 4 }}
{{- end }}
