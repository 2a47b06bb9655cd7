config:
  configList:
    - {resourceName: full, rdmaHcaMax: 63, devices: [ib0]}
    - {resourceName: verbs, rdmaHcaMax: 63, devices: [ib0], access: verbs}
