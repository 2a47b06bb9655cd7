# For the made-up host in host.tar.gz. The second pool has the commonest mistake.
configList:
  - resourceName: ib
    rdmaHcaMax: 1000
    selectors: {linkTypes: [infiniband]}
  - resourceName: roce
    rdmaHcaMax: 63
    devices: [mlx5_bond_0]
