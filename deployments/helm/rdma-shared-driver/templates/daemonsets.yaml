{{- $v := .Values }}
{{- range $plugin := eq $v.mode "both" | ternary (list "dra" "legacy") (list $v.mode) }}
{{- $dra := eq $plugin "dra" }}
{{- $own := get $v $plugin }}
{{- $name := include ($dra | ternary "rdma.draName" "rdma.fullname") $ }}
{{- $selector := dict "app.kubernetes.io/name" $name "app" $name }}
{{- $labels := merge (dict "app.kubernetes.io/component" $plugin) $selector (include "rdma.labels" $ | fromYaml) }}

{{- $kubelet := clean $v.kubeletRootDir }}
{{- $volumes := include "rdma.hostVolumes" $ | fromJsonArray }}
{{- $registry := printf "%s/plugins_registry" $kubelet }}
{{- $volumes = append $volumes (list "plugins-registry" $registry $registry "Directory") }}
{{- /* The kubelet keeps device-plugins under /var/lib/kubelet whatever its root is. */}}
{{- $sockets := $dra | ternary (printf "%s/plugins/shared.dra.rdma" $kubelet) "/var/lib/kubelet/device-plugins" }}
{{- $volumes = append $volumes (list "sockets" $sockets $sockets "DirectoryOrCreate") }}
{{- if or $dra $v.cdi.enabled }}
{{- $volumes = append $volumes (list "cdi" $v.cdi.dir "/var/run/cdi" "DirectoryOrCreate") }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  {{- if $dra }}
  # A pod that is bound while no driver runs waits a minute or more for the kubelet's retry, so the old driver
  # and the new overlap. Either may answer a probe meanwhile, so the new one must stay ready for a while.
  minReadySeconds: 10
  updateStrategy:
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  {{- end }}
  template:
    metadata:
      labels: {{- merge (omit $labels "helm.sh/chart") ($v.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $v.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      hostNetwork: true
      priorityClassName: {{ $v.priorityClassName | quote }}
      serviceAccountName: {{ include "rdma.serviceAccount" $ | quote }}
      automountServiceAccountToken: {{ $dra }}
      {{- include "rdma.placement" $ | nindent 6 }}
      containers:
        # It declares no port: with hostNetwork that would keep a second pod off the node.
        - name: main
          image: {{ include "rdma.image" $ | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          command: [{{ $dra | ternary "/bin/kubelet-plugin" "/bin/legacy-plugin" }}]
          args:
            - {{ printf "--kubelet-root-dir=%s" $kubelet | quote }}
            - --http-address=:{{ int $own.port }}
            - --set-links-up={{ $own.setLinksUp }}
            {{- if $dra }}
            - --node-name=$(NODE_NAME)
            - --layout={{ $own.layout }}
            - --max-slots={{ int $own.maxSlots }}
            - --legacy-placeholders={{ eq $v.mode "dra" }}
            {{- else }}
            - --use-cdi={{ $v.cdi.enabled }}
            - --report-health={{ $own.reportHealth }}
            {{- end }}
            {{- range concat $v.extraArgs $own.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          env:
            {{- if $dra }}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            {{- end }}
            {{- range $v.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: {{ int $own.port }}}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: {{ int $own.port }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ include "rdma.resources" $ }}
          securityContext: {{- include "rdma.securityContext" (dict "root" $ "netAdmin" $own.setLinksUp) | nindent 12 }}
          volumeMounts: {{- include "rdma.volumeMounts" (dict "volumes" $volumes) | nindent 12 }}
      volumes: {{- include "rdma.volumes" (dict "root" $ "volumes" $volumes) | nindent 8 }}
{{- end }}
