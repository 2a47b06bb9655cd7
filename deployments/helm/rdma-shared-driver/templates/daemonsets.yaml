{{- $v := .Values }}
{{- $kubelet := clean $v.kubeletRootDir }}
{{- $nriDir := include "rdma.nriDir" . }}
{{- $hookDir := $v.cdi.hookDir | default (printf "%s/plugins/shared.dra.rdma-hooks" $kubelet) | clean }}
{{- $podLimits := include "rdma.hasPodLimits" . }}
{{- range $plugin := eq $v.mode "both" | ternary (list "dra" "legacy") (list $v.mode) }}
{{- $dra := eq $plugin "dra" }}
{{- $own := get $v $plugin }}
{{- $name := include ($dra | ternary "rdma.draName" "rdma.fullname") $ }}
{{- $selector := dict "app" $name "app.kubernetes.io/name" $name }}
{{- $labels := merge (dict "app.kubernetes.io/component" $plugin) $selector (include "rdma.labels" $ | fromJson) }}
{{- $readsNode := or $dra (ne (include "rdma.legacyReadsNode" $) "") }}
{{- $cdi := or $dra $v.cdi.enabled }}
{{- /* "helm upgrade --reuse-values" can leave cdi.hook unset. */}}
{{- $hook := and $cdi (dig "hook" true $v.cdi) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ quote $name }}, namespace: {{ quote $.Release.Namespace }}, labels: {{ toJson $labels }}}
spec:
  selector: {matchLabels: {{ toJson $selector }}}
  {{- if $v.updateStrategy }}
  updateStrategy: {{ toJson $v.updateStrategy }}
  {{- else if and (not (include "rdma.podsNeedRoom" $)) (or $dra (include "rdma.legacyIsOurs" $)) }}
  # A pod that starts while no driver runs may wait a minute or miss its memlock, so the old driver and the new
  # overlap. Do not add minReadySeconds: together with maxSurge it makes the rollout stall.
  updateStrategy: {rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}}
  {{- end }}
  template:
    metadata:
      # The chart's version is left out, since it alone should restart no pod.
      labels: {{ merge (omit $labels "helm.sh/chart") ($v.podLabels | default dict) | toJson }}
      {{- with $v.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      # kubectl rdma knows the driver's pods by this, and by their hostPath of plugins_registry.
      hostNetwork: true
      priorityClassName: {{ quote $v.priorityClassName }}
      serviceAccountName: {{ include "rdma.serviceAccount" $ | quote }}
      automountServiceAccountToken: {{ $readsNode }}
      {{- include "rdma.placement" $ | nindent 6 }}
      containers:
        # It declares no port: with hostNetwork that would keep a second pod off the node.
        - name: main
          image: {{ include "rdma.image" $ | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          command: [{{ $dra | ternary "/bin/kubelet-plugin" "/bin/legacy-plugin" }}]
          args:
            - {{ printf "--kubelet-root-dir=%s" $kubelet | quote }}
            - --release={{ $.Release.Namespace }}/{{ $.Release.Name }}
            - --probe-socket=/run/rdma-shared-driver/probe.sock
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
            {{- if $readsNode }}
            - --node-name=$(NODE_NAME)
            {{- end }}
            {{- end }}
            {{- if $v.monitoring.podMetrics }}
            - --pod-metrics
            {{- end }}
            {{- if $hook }}
            - {{ printf "--hook-dir=%s/%s" $hookDir $plugin | quote }}
            {{- end }}
            {{- if $nriDir }}
            - --nri-socket=/var/run/nri/nri.sock
            {{- end }}
            {{- range concat $v.extraArgs $own.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          env:
            {{- if $readsNode }}
            - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
            {{- end }}
            {{- if $dra }}
            - {name: POD_UID, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.uid}}}
            {{- end }}
            {{- range $v.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          # A probe of the host's port could be answered by another pod, or by any other program.
          livenessProbe: {exec: {command: [/bin/rdma-probe, /healthz]}, periodSeconds: 30, timeoutSeconds: 20}
          readinessProbe: {exec: {command: [/bin/rdma-probe, /readyz]}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 2}
          resources: {{ include "rdma.resources" $ }}
          securityContext: {{ $v.securityContext | default (include "rdma.securityContext" $own.setLinksUp | fromYaml) | toJson }}
          # The driver gives the kubelet and the runtime the paths of its sockets and its hook, so those are as on the host.
          # Of other programs' sockets it mounts the directories, since a restart makes new sockets.
          volumeMounts:
            - {name: config, mountPath: /k8s-rdma-shared-dev-plugin, readOnly: true}
            - {name: probe, mountPath: /run/rdma-shared-driver}
            - {name: sys, mountPath: /host/sys, {{ include "rdma.readOnlyTree" $ }}}
            - {name: dev, mountPath: /host/dev, {{ include "rdma.readOnlyTree" $ }}}
            - {name: plugins-registry, mountPath: {{ printf "%s/plugins_registry" $kubelet | quote }}}
            {{- /* The kubelet keeps device-plugins in one place, whatever its root is. */}}
            {{- $sockets := $dra | ternary (printf "%s/plugins/shared.dra.rdma" $kubelet) "/var/lib/kubelet/device-plugins" }}
            - {name: sockets, mountPath: {{ quote $sockets }}}
            {{- if $cdi }}
            - {name: cdi, mountPath: /var/run/cdi}
            {{- end }}
            {{- if $dra }}
            # The kubelet's checkpoint in here says which pools need a placeholder, and which pods the legacy plugin has served.
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins, readOnly: true}
            {{- end }}
            {{- if $hook }}
            - {name: hooks, mountPath: {{ quote $hookDir }}}
            # Only the host's mount table tells whether programs may run there.
            - {name: mount-table, mountPath: /host/proc/1/mountinfo, readOnly: true}
            {{- end }}
            {{- if $nriDir }}
            - {name: nri, mountPath: /var/run/nri, readOnly: true}
            {{- end }}
            - {name: pod-resources, mountPath: {{ printf "%s/pod-resources" $kubelet | quote }}, readOnly: true}
            {{- if $podLimits }}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ include "rdma.fullname" $ | quote }}}}
        - {name: probe, emptyDir: {}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: plugins-registry, hostPath: {path: {{ printf "%s/plugins_registry" $kubelet | quote }}, type: Directory}}
        - {name: sockets, hostPath: {path: {{ quote $sockets }}, type: DirectoryOrCreate}}
        {{- if $cdi }}
        - {name: cdi, hostPath: {path: {{ quote $v.cdi.dir }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $dra }}
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $hook }}
        - {name: hooks, hostPath: {path: {{ quote $hookDir }}, type: DirectoryOrCreate}}
        - {name: mount-table, hostPath: {path: /proc/1/mountinfo}}
        {{- end }}
        {{- if $nriDir }}
        # A runtime with NRI off has no such directory, and the pod must start all the same.
        - {name: nri, hostPath: {path: {{ quote $nriDir }}, type: DirectoryOrCreate}}
        {{- end }}
        - {name: pod-resources, hostPath: {path: {{ printf "%s/pod-resources" $kubelet | quote }}, type: DirectoryOrCreate}}
        {{- if $podLimits }}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        {{- end }}
{{- end }}
