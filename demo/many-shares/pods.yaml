apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: three-shares
spec:
  spec:
    devices:
      requests:
        - name: rdma
          exactly:
            deviceClassName: whole.rdma
            capacity:
              requests: {shares: "3"}
---
apiVersion: v1
kind: Pod
metadata:
  name: three-shares
spec:
  resourceClaims:
    - {name: rdma, resourceClaimTemplateName: three-shares}
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      resources:
        claims: [{name: rdma}]
---
# This runs, because its pool has maxSharesPerRequest: 2.
apiVersion: v1
kind: Pod
metadata:
  name: limits-two
spec:
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      resources:
        limits: {rdma/split: "2"}
