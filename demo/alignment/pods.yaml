# A GPU, and a share of the HCA on the same PCIe root.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-and-hca
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
        - name: rdma
          exactly:
            deviceClassName: rails.rdma
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata:
  name: aligned-0
spec:
  resourceClaims:
    - {name: rdma, resourceClaimTemplateName: gpu-and-hca}
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      resources:
        claims: [{name: rdma}]
---
apiVersion: v1
kind: Pod
metadata:
  name: aligned-1
spec:
  resourceClaims:
    - {name: rdma, resourceClaimTemplateName: gpu-and-hca}
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      resources:
        claims: [{name: rdma}]
---
# A share of each of two different HCAs.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-hcas
spec:
  spec:
    devices:
      requests:
        - name: rdma
          exactly:
            deviceClassName: rails.rdma
            count: 2
---
apiVersion: v1
kind: Pod
metadata:
  name: two-hcas
spec:
  resourceClaims:
    - {name: rdma, resourceClaimTemplateName: two-hcas}
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      resources:
        claims: [{name: rdma}]
