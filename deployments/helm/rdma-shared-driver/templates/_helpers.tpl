{{/* The names and selector labels follow lol-iot's rdma-shared-device-plugin chart, so that its releases upgrade to this one. */}}
{{- define "rdma.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $full := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $full | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "rdma.draName" -}}
{{- include "rdma.fullname" . | trunc 59 | trimSuffix "-" -}}-dra
{{- end }}

{{/* The name of objects outside the release's namespace. */}}
{{- define "rdma.clusterName" -}}
{{- include "rdma.fullname" . }}-{{ .Release.Namespace -}}
{{- end }}

{{- define "rdma.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "rdma.fullname" .) "default") -}}
{{- end }}

{{- define "rdma.image" -}}
{{- .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion -}}
{{- with .Values.image.digest }}@{{ . }}{{ end -}}
{{- end }}

{{/* The labels of every object. */}}
{{- define "rdma.labels" -}}
{{- $labels := dict -}}
{{- range $key, $value := .Values.commonLabels -}}
  {{- $_ := set $labels $key (tpl $value $) -}}
{{- end -}}
{{- $_ := set $labels "app.kubernetes.io/instance" .Release.Name -}}
{{- $_ := set $labels "app.kubernetes.io/part-of" "rdma-shared-driver" -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" .Release.Service -}}
{{- $_ := set $labels "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63) -}}
{{- toYaml $labels -}}
{{- end }}

{{/* What places a pod on the nodes that the driver runs on. */}}
{{- define "rdma.placement" -}}
{{- $spec := pick .Values "imagePullSecrets" "affinity" "tolerations" -}}
{{- $_ := set $spec "nodeSelector" (merge (dict) (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux")) -}}
{{- toYaml $spec -}}
{{- end }}

{{/* A container's security context. .setsLinksUp says whether it needs the capability for that. */}}
{{- define "rdma.securityContext" -}}
{{- with .root.Values.securityContext -}}
{{- toYaml . -}}
{{- else -}}
runAsUser: 0
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop:
    - ALL
  {{- if .setsLinksUp }}
  add:
    - NET_ADMIN
  {{- end }}
seccompProfile:
  type: RuntimeDefault
seLinuxOptions:
  type: spc_t
{{- end -}}
{{- end }}

{{/* The zeros keep a LimitRange from adding requests. In values.yaml, Helm would merge them into a user's resources. */}}
{{- define "rdma.resources" -}}
{{- with .Values.resources -}}
{{- toYaml . -}}
{{- else -}}
requests:
  cpu: "0"
  memory: "0"
{{- end -}}
{{- end }}

{{/* Makes a mount read-only, with the mounts below it where the cluster can: from Kubernetes 1.30, and so wherever there is DRA. */}}
{{- define "rdma.readOnlyTree" -}}
readOnly: true
{{- if or (ne .Values.mode "legacy") (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
recursiveReadOnly: IfPossible
{{- end -}}
{{- end }}

{{/* What a scan of the host reads. */}}
{{- define "rdma.hostMounts" -}}
- name: sys
  mountPath: /host/sys
  {{- include "rdma.readOnlyTree" . | nindent 2 }}
- name: dev
  mountPath: /host/dev
  {{- include "rdma.readOnlyTree" . | nindent 2 }}
{{- end }}

{{- define "rdma.hostVolumes" -}}
- name: sys
  hostPath:
    path: /sys
    type: Directory
- name: dev
  hostPath:
    path: /dev
    type: Directory
{{- end }}

{{/* The host's directory of the NRI socket, or nothing if NRI is off. "helm upgrade --reuse-values" can leave nri unset. */}}
{{- define "rdma.nriDir" -}}
{{- $nri := .Values.nri | default dict -}}
{{- if dig "enabled" true $nri }}{{ $nri.dir | default "/var/run/nri" }}{{ end -}}
{{- end }}

{{/* Not empty if the pods request anything. On a full node, the scheduler would preempt a job to start a second one. */}}
{{- define "rdma.podsNeedRoom" -}}
{{- $resources := .Values.resources | default dict -}}
{{- /* A limit without a request is also the request. */ -}}
{{- range mergeOverwrite (dict) ($resources.limits | default dict) ($resources.requests | default dict) -}}
  {{- if ne (toString .) "0" }}true{{ end -}}
{{- end -}}
{{- end }}

{{/*
"true" if every legacy pod that an upgrade replaces is this driver's. Only then may the new pod start beside the
old: the original plugin has another socket, whose end would zero the resource on older kubelets.
*/}}
{{- define "rdma.legacyIsOurs" -}}
{{- $set := lookup "apps/v1" "DaemonSet" .Release.Namespace (include "rdma.fullname" .) -}}
{{- $ours := eq (dig "metadata" "labels" "app.kubernetes.io/part-of" "" $set) "rdma-shared-driver" -}}
{{- $rolledOut := eq (dig "status" "updatedNumberScheduled" 0 $set | int) (dig "status" "desiredNumberScheduled" 0 $set | int) -}}
{{- $seen := eq (dig "status" "observedGeneration" 0 $set | int) (dig "metadata" "generation" 0 $set | int) -}}
{{- if and $ours $rolledOut $seen }}true{{ end -}}
{{- end }}
