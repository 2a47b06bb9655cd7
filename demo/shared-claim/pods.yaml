# One share, used by three containers in two pods.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: shared
spec:
  devices:
    requests:
      - name: rdma
        exactly:
          deviceClassName: rail0.rdma
---
apiVersion: v1
kind: Pod
metadata:
  name: two-containers
spec:
  resourceClaims:
    - {name: rdma, resourceClaimName: shared}
  containers:
    - name: first
      image: localhost/rdma-tools:lab
      resources:
        claims: [{name: rdma}]
    - name: second
      image: localhost/rdma-tools:lab
      resources:
        claims: [{name: rdma}]
---
apiVersion: v1
kind: Pod
metadata:
  name: second-pod
spec:
  resourceClaims:
    - {name: rdma, resourceClaimName: shared}
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      resources:
        claims: [{name: rdma}]
---
# A share of each of two pools.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: both-rails
spec:
  spec:
    devices:
      requests:
        - name: rail0
          exactly:
            deviceClassName: rail0.rdma
        - name: rail2
          exactly:
            deviceClassName: rail2.rdma
---
apiVersion: v1
kind: Pod
metadata:
  name: two-pools
spec:
  resourceClaims:
    - {name: rdma, resourceClaimTemplateName: both-rails}
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      resources:
        claims: [{name: rdma}]
