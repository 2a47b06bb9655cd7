# dra: Dynamic Resource Allocation, from Kubernetes 1.34. From 1.36 it also serves plain "limits" pods.
# legacy: the device plugin API.
# both: for moving over, and for "limits" pods beside claims before 1.36. Each side counts its shares apart.
mode: dra

# The pools: see docs/reference/config.md. Write keys in their documented case, and put IDs in quotes.
# A string that holds the JSON works too, as from --set-file config=config.json.
# An edit reaches the running pods, within about a minute, without restarting them.
config:
  configList:
    - resourceName: hca
      rdmaHcaMax: 63
      access: verbs

# Closes pools to all but some namespaces, such as {rdma/ib: [team-a]}. Other pools are open to all. See docs/tenants.md.
allowedNamespaces: {}

image:
  # No image is published. This is the name in the archive of "make image": push that, and set your registry here.
  repository: localhost/rdma-shared-driver
  tag: "" # the chart's appVersion; the chart needs the image of its own version
  digest: "" # such as sha256:..., to pin the image
  pullPolicy: IfNotPresent
imagePullSecrets: []

dra:
  layout: auto # capacity, slots or auto
  maxSlots: 128
  setLinksUp: false
  # Names of DeviceClasses by pool, such as {mellanox/hca_a: fast}. By default that pool gets hca-a.mellanox.
  deviceClassNames: {}
  # Holds each node to its own ResourceSlices and pool names of this driver.
  admissionPolicy: true
  # Lowers "limits: 8" to 1, which gives the same devices and can be placed. In mode dra, from Kubernetes 1.36.
  fitLimits: true
  # Has the API server warn of a limit that can never be placed. In modes dra and both.
  warnLimits: true
  port: 9410 # on the host, for metrics and health
  extraArgs: []

legacy:
  setLinksUp: true
  # Marks the devices of an unhealthy pool. After a reboot the kubelet then fails pods whose ports are not yet up.
  reportHealth: false
  # Gives the plugin a token to read its Node, for the cordon annotation. A nodeSelector or check.schedule does so too.
  watchNode: false
  port: 9411
  extraArgs: []

cdi:
  # Whether the legacy plugin injects nodes through CDI. The DRA driver always does.
  enabled: false
  dir: /var/run/cdi
  # Has the runtime run a small program on the host, which gives a container with a share its pool's memlock.
  # Untested with SELinux, Kata Containers and gVisor: turn it off if containers with a share fail to start there.
  hook: true
  # The host's directory for that program. It must not be mounted noexec. If empty, one below kubeletRootDir.
  hookDir: ""

nri:
  # The runtime's Node Resource Interface sets podLimits, and the memlock that the hook cannot: see docs/reference/memlock.md.
  enabled: true
  dir: /var/run/nri # where the runtime has nri.sock

check:
  # The default image of "kubectl rdma check": any with sh and perftest. None is published; "make dist" builds one.
  image: ""
  # Has a CronJob check the nodes that are due, and write their condition RDMAFabricReady: see docs/check.md.
  schedule: "" # such as "*/10 * * * *"
  # How long a node that has passed is left alone: a number of minutes, hours or days, such as 90m or 7d.
  maxAge: 24h
  # Cordons the HCAs that have failed, as "kubectl rdma check --cordon" does.
  cordon: false

kubeletRootDir: /var/lib/kubelet
extraArgs: [] # for both binaries, such as --log-level=debug
extraEnv: [] # as a container's env

nameOverride: ""
fullnameOverride: ""
commonLabels: {}
podLabels: {}
podAnnotations: {}
serviceAccount:
  create: true
  name: ""

nodeSelector: {}
affinity: {}
tolerations:
  - key: amd.com/gpu
    operator: Exists
    effect: NoSchedule
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
priorityClassName: system-node-critical
updateStrategy: {} # as a DaemonSet's; if empty, the new pod starts before the old one goes
# If empty, the pods request nothing, so that a second one fits on a full node. With a request, the old pod goes first.
# A limit without a request is also the request.
resources: {}
# If set, replaces the containers' whole security context.
securityContext: {}

monitoring:
  # Adds metrics that name pods. Anyone who can reach a node can read them, since the port has no authentication.
  podMetrics: false
  # These two need the Prometheus Operator.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    # Where you host docs/runbook.md, for the alerts to link to.
    runbookURL: ""
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
