# Gets no umad or issm.
apiVersion: v1
kind: Pod
metadata:
  name: verbs-pool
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
        limits: {rdma/verbs: "1"}
---
# Gets umad and issm, which only root can open.
apiVersion: v1
kind: Pod
metadata:
  name: full-pool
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
        limits: {rdma/full: "1"}
