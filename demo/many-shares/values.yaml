config:
  configList:
    - {resourceName: whole, rdmaHcaMax: 4, devices: [ib0]}
    - {resourceName: split, rdmaHcaMax: 4, devices: [ib1], maxSharesPerRequest: 2}
