config:
  configList:
    - resourceName: roce
      rdmaHcaMax: 16
      devices: [ib0, ib1]
      access: verbs
      network:
        # pods is 16 times as large as hosts, so each node has 16 addresses on each rail.
        addresses: [{hosts: 192.168.8.0/21, pods: 198.18.0.0/17}]
      env:
        # Debian's Open MPI uses TCP unless it is told to use UCX, and then takes only NVIDIA's HCAs. The lab has soft-RoCE.
        OMPI_MCA_pml: ucx
        OMPI_MCA_pml_ucx_tls: any
        OMPI_MCA_pml_ucx_devices: any
