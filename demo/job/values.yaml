config:
  configList:
    - resourceName: roce
      rdmaHcaMax: 16
      devices: [ib0, ib1]
      access: verbs
      network:
        # pods is 16 times as large as hosts, so each node has 16 addresses on each rail.
        addresses: [{hosts: 192.168.8.0/21, pods: 198.18.0.0/17}]
