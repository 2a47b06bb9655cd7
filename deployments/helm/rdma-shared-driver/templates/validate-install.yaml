{{- /* Refuses an install that would not work, or that would harm running pods. */}}
{{- /* toYaml gives nothing for such a value, so the templates would drop it and its neighbours without a word. */}}
{{- if not (toYaml .Values) }}
  {{- fail "a value has a control character, such as DEL; remove it" }}
{{- end }}
{{- if contains "k8s-rdma-shared-dev-plugin" $.Values.image.repository }}
  {{- fail (printf "image.repository: %q is the original plugin's image, which this chart cannot run; set image.repository and image.tag to your copy of the image from \"make image\"" $.Values.image.repository) }}
{{- end }}
{{- if and (eq $.Values.mode "both") (eq (int $.Values.dra.port) (int $.Values.legacy.port)) }}
  {{- fail "dra.port and legacy.port are the same, and both are on the host; change one" }}
{{- end }}
{{- if and (or (ne $.Values.mode "legacy") (include "rdma.legacyReadsNode" .)) (eq (include "rdma.serviceAccount" .) "default") }}
  {{- fail "serviceAccount: the driver's rights must not go to the default service account; set serviceAccount.create or serviceAccount.name" }}
{{- end }}
{{- if and (include "rdma.hasPodLimits" .) (not (include "rdma.nriDir" .)) }}
  {{- fail "a pool has podLimits, which need NRI; set nri.enabled, or remove them" }}
{{- end }}
{{- if include "rdma.checkSchedule" . }}
  {{- if not .Values.check.image }}
    {{- fail "check.schedule needs check.image; set it to an image with sh and perftest, such as the rdma-check that \"make dist\" builds" }}
  {{- end }}
  {{- if include "rdma.lacksPolicy" (dict "root" . "kind" "ValidatingAdmissionPolicy") }}
    {{- fail "check.schedule needs ValidatingAdmissionPolicy, from Kubernetes 1.30, to hold the check's account; run kubectl rdma check by hand" }}
  {{- end }}
{{- end }}

{{- /* Lookups find nothing under "helm template". */}}
{{- if and (eq $.Values.mode "dra") (not (lookup "apps/v1" "DaemonSet" .Release.Namespace (include "rdma.draName" .))) }}
  {{- $way := "Going straight to mode dra would leave new pods without devices until the DRA driver is up. Use mode both first, and then dra: see docs/migration.md" }}
  {{- range (lookup "apps/v1" "DaemonSet" .Release.Namespace "").items }}
    {{- if eq (dig "annotations" "meta.helm.sh/release-name" "" .metadata) $.Release.Name }}
      {{- $name := .metadata.name }}
      {{- range .spec.template.spec.volumes }}
        {{- if contains "/device-plugins" (dig "hostPath" "path" "" .) }}
          {{- fail (printf "this release runs a device plugin, in the DaemonSet %s. %s" $name $way) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- $pools := include "rdma.pools" . | fromJson }}
  {{- range $node := (lookup "v1" "Node" "" "").items }}
    {{- range $pools }}
      {{- if ne (dig "status" "allocatable" .full "0" $node) "0" }}
        {{- fail (printf "a device plugin serves %s on the node %s. %s" .full $node.metadata.name $way) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
