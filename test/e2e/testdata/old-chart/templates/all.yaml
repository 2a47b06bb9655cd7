{{- $name := printf "%s-%s" .Release.Name .Chart.Name }}
{{- $selector := dict "app" $name "app.kubernetes.io/name" $name | toJson }}
{{- $hostPaths := dict "device-plugin" "/var/lib/kubelet/device-plugins" "plugins-registry" "/var/lib/kubelet/plugins_registry" "devs" "/dev/" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}}
data:
  config.json: {{ toJson .Values.config | quote }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ $name }}}
spec:
  selector: {matchLabels: {{ $selector }}}
  template:
    metadata: {labels: {{ $selector }}}
    spec:
      hostNetwork: true
      serviceAccountName: {{ $name }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}, items: [{key: config.json, path: config.json}]}}
        {{- range $volume, $path := $hostPaths }}
        - {name: {{ $volume }}, hostPath: {path: {{ $path }}}}
        {{- end }}
      containers:
        - name: main
          image: localhost/rdma-shared-driver:0.0.0-dev
          command: [/bin/k8s-rdma-shared-dp]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: config, mountPath: /k8s-rdma-shared-dev-plugin}
            {{- range $volume, $path := $hostPaths }}
            - {name: {{ $volume }}, mountPath: {{ $path }}}
            {{- end }}
