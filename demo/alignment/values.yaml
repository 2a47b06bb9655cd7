config:
  configList:
    - resourceName: rails
      rdmaHcaMax: 63
      devices: [ib0, ib1]
      perHCA: true
