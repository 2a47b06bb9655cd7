apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: hca-a
spec:
  spec:
    devices:
      requests:
        - name: rdma
          exactly:
            deviceClassName: hca-a.mellanox
---
# RoCE needs an address on the HCA. These pods use the host's.
apiVersion: v1
kind: Pod
metadata:
  name: claim
spec:
  hostNetwork: true
  resourceClaims:
    - {name: rdma, resourceClaimTemplateName: hca-a}
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      securityContext:
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      resources:
        claims: [{name: rdma}]
---
apiVersion: v1
kind: Pod
metadata:
  name: limits
spec:
  hostNetwork: true
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      securityContext:
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      resources:
        limits: {mellanox/hca_a: "1"}
