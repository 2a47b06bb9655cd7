config:
  configList:
    - {resourceName: rail0, rdmaHcaMax: 63, devices: [ib0]}
    - {resourceName: rail2, rdmaHcaMax: 63, devices: [ib2]}
