config:
  periodicUpdateInterval: 300
  configList:
    - resourcePrefix: mellanox
      resourceName: hca_a
      rdmaHcaMax: 1000
      devices: [ib0, ib1]
