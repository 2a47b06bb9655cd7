monitoring:
  podMonitor: {enabled: true}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true}
config:
  configList:
    - {resourceName: hca, rdmaHcaMax: 63, devices: [ib0]}
    # Empty on purpose, since rxe0 is no netdev. "kubectl describe node" says so.
    - {resourceName: mistake, rdmaHcaMax: 63, devices: [rxe0]}
