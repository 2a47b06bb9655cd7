devices:
- allowMultipleAllocations: true
  attributes:
    deviceID:
      string: ""
    hcaCount:
      int: 2
    ifName:
      string: ""
    kernelDriver:
      string: mlx5_core
    linkLayer:
      string: InfiniBand
    rdmaDevice:
      string: ""
    rdmaHcaMax:
      int: 1000
    resource.kubernetes.io/pcieRoot:
      string: pci0000:3a
    resourceName:
      string: hca_a
    resourcePrefix:
      string: mellanox
    vendorID:
      string: 15b3
  capacity:
    shares:
      requestPolicy:
        default: "1"
        validRange:
          min: "1"
      value: 1k
  name: shared-0
driver: shared.dra.rdma
nodeName: node-1
pool:
  generation: 1
  name: node-1/hca-a-da0e8297
  resourceSliceCount: 1
