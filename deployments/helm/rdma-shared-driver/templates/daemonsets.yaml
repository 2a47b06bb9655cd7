{{- /* One DaemonSet for each plugin of the mode. "kubectl rdma plan" reads them from this file, DRA's first. */}}
{{- $kubelet := clean .Values.kubeletRootDir }}
{{- $registry := printf "%s/plugins_registry" $kubelet }}
{{- $podResources := printf "%s/pod-resources" $kubelet }}
{{- $hookDir := .Values.cdi.hookDir | default (printf "%s/plugins/shared.dra.rdma-hooks" $kubelet) | clean }}
{{- $nriDir := include "rdma.nriDir" . }}
{{- $podLimits := include "rdma.hasPodLimits" . }}
{{- $plugins := eq .Values.mode "both" | ternary (list "dra" "legacy") (list .Values.mode) }}

{{- range $plugin := $plugins }}
{{- $dra := eq $plugin "dra" }}
{{- $pluginValues := get $.Values $plugin }}
{{- $name := include ($dra | ternary "rdma.draName" "rdma.fullname") $ }}
{{- $selector := dict "app" $name "app.kubernetes.io/name" $name }}
{{- $labels := merge (dict "app.kubernetes.io/component" $plugin) $selector (include "rdma.labels" $ | fromYaml) }}
{{- $readsNode := or $dra (ne (include "rdma.legacyReadsNode" $) "") }}
{{- $cdi := or $dra $.Values.cdi.enabled }}
{{- /* "helm upgrade --reuse-values" can leave cdi.hook unset. */}}
{{- $hook := and $cdi (dig "hook" true $.Values.cdi) }}
{{- /* The kubelet keeps device-plugins in one place, whatever its root is. */}}
{{- $sockets := $dra | ternary (printf "%s/plugins/shared.dra.rdma" $kubelet) "/var/lib/kubelet/device-plugins" }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  {{- if $.Values.updateStrategy }}
  updateStrategy:
    {{- toYaml $.Values.updateStrategy | nindent 4 }}
  {{- else if and (not (include "rdma.podsNeedRoom" $)) (or $dra (include "rdma.legacyIsOurs" $)) }}
  # A pod that starts while no driver runs may wait a minute or miss its memlock, so the old driver and the new
  # overlap. Do not add minReadySeconds: together with maxSurge it makes the rollout stall.
  updateStrategy:
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  {{- end }}
  template:
    metadata:
      # The chart's version is left out, since it alone should restart no pod.
      labels:
        {{- merge (omit $labels "helm.sh/chart") ($.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $.Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # kubectl rdma knows the driver's pods by this, and by their hostPath of plugins_registry.
      hostNetwork: true
      priorityClassName: {{ quote $.Values.priorityClassName }}
      serviceAccountName: {{ include "rdma.serviceAccount" $ | quote }}
      automountServiceAccountToken: {{ $readsNode }}
      {{- include "rdma.placement" $ | nindent 6 }}
      containers:
        # It declares no port: with hostNetwork that would keep a second pod off the node.
        - name: main
          image: {{ include "rdma.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command:
            - {{ $dra | ternary "/bin/kubelet-plugin" "/bin/legacy-plugin" }}
          args:
            - {{ printf "--kubelet-root-dir=%s" $kubelet | quote }}
            - --release={{ $.Release.Namespace }}/{{ $.Release.Name }}
            - --probe-socket=/run/rdma-shared-driver/probe.sock
            - --http-address=:{{ int $pluginValues.port }}
            - --set-links-up={{ $pluginValues.setLinksUp }}
            {{- if $dra }}
            - --node-name=$(NODE_NAME)
            - --layout={{ $pluginValues.layout }}
            - --max-slots={{ int $pluginValues.maxSlots }}
            - --legacy-placeholders={{ eq $.Values.mode "dra" }}
            {{- else }}
            - --use-cdi={{ $.Values.cdi.enabled }}
            - --report-health={{ $pluginValues.reportHealth }}
            {{- if $readsNode }}
            - --node-name=$(NODE_NAME)
            {{- end }}
            {{- end }}
            {{- if $.Values.monitoring.podMetrics }}
            - --pod-metrics
            {{- end }}
            {{- if $hook }}
            - {{ printf "--hook-dir=%s/%s" $hookDir $plugin | quote }}
            {{- end }}
            {{- if $nriDir }}
            - --nri-socket=/var/run/nri/nri.sock
            {{- end }}
            {{- with concat $.Values.extraArgs $pluginValues.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            {{- if $readsNode }}
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: spec.nodeName
            {{- end }}
            {{- if $dra }}
            - name: POD_UID
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.uid
            {{- end }}
            {{- with $.Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # A probe of the host's port could be answered by another pod, or by any other program.
          livenessProbe:
            exec:
              command:
                - /bin/rdma-probe
                - /healthz
            periodSeconds: 30
            timeoutSeconds: 20
          readinessProbe:
            exec:
              command:
                - /bin/rdma-probe
                - /readyz
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 2
          resources:
            {{- include "rdma.resources" $ | nindent 12 }}
          securityContext:
            {{- include "rdma.securityContext" (dict "root" $ "setsLinksUp" $pluginValues.setLinksUp) | nindent 12 }}
          # The driver gives the kubelet and the runtime the paths of its sockets and its hook, so those are as on the host.
          # Of other programs' sockets it mounts the directories, since a restart makes new sockets.
          volumeMounts:
            - name: config
              mountPath: /k8s-rdma-shared-dev-plugin
              readOnly: true
            - name: probe
              mountPath: /run/rdma-shared-driver
            {{- include "rdma.hostMounts" $ | nindent 12 }}
            - name: plugins-registry
              mountPath: {{ quote $registry }}
            - name: sockets
              mountPath: {{ quote $sockets }}
            {{- if $cdi }}
            - name: cdi
              mountPath: /var/run/cdi
            {{- end }}
            {{- if $dra }}
            # The kubelet's checkpoint in here says which pools need a placeholder, and which pods the legacy plugin has served.
            - name: device-plugins
              mountPath: /var/lib/kubelet/device-plugins
              readOnly: true
            {{- end }}
            {{- if $hook }}
            - name: hooks
              mountPath: {{ quote $hookDir }}
            # Only the host's mount table tells whether programs may run there.
            - name: mount-table
              mountPath: /host/proc/1/mountinfo
              readOnly: true
            {{- end }}
            {{- if $nriDir }}
            - name: nri
              mountPath: /var/run/nri
              readOnly: true
            {{- end }}
            - name: pod-resources
              mountPath: {{ quote $podResources }}
              readOnly: true
            {{- if $podLimits }}
            - name: cgroups
              mountPath: /host/sys/fs/cgroup
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "rdma.fullname" $ | quote }}
        - name: probe
          emptyDir: {}
        {{- include "rdma.hostVolumes" $ | nindent 8 }}
        - name: plugins-registry
          hostPath:
            path: {{ quote $registry }}
            type: Directory
        - name: sockets
          hostPath:
            path: {{ quote $sockets }}
            type: DirectoryOrCreate
        {{- if $cdi }}
        - name: cdi
          hostPath:
            path: {{ quote $.Values.cdi.dir }}
            type: DirectoryOrCreate
        {{- end }}
        {{- if $dra }}
        - name: device-plugins
          hostPath:
            path: /var/lib/kubelet/device-plugins
            type: DirectoryOrCreate
        {{- end }}
        {{- if $hook }}
        - name: hooks
          hostPath:
            path: {{ quote $hookDir }}
            type: DirectoryOrCreate
        - name: mount-table
          hostPath:
            path: /proc/1/mountinfo
        {{- end }}
        {{- if $nriDir }}
        # A runtime with NRI off has no such directory, and the pod must start all the same.
        - name: nri
          hostPath:
            path: {{ quote $nriDir }}
            type: DirectoryOrCreate
        {{- end }}
        - name: pod-resources
          hostPath:
            path: {{ quote $podResources }}
            type: DirectoryOrCreate
        {{- if $podLimits }}
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        {{- end }}
{{- end }}
