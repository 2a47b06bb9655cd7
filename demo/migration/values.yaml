# The values of a release of lol-iot's rdma-shared-device-plugin chart. They serve every step of docs/migration.md.
nameOverride: rdma-shared-device-plugin
commonLabels: {team: hpc}
cdi: {enabled: false}
config:
  periodicUpdateInterval: 300
  configList:
    - resourcePrefix: mellanox
      resourceName: hca_a
      rdmaHcaMax: 1000
      devices: [ib0, ib1]
