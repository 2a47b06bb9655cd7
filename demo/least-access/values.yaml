config:
  configList:
    - {resourceName: full, rdmaHcaMax: 63, devices: [ib0], access: full}
    - {resourceName: verbs, rdmaHcaMax: 63, devices: [ib0], access: verbs}
