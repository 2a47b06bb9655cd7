# Started before the move, and running throughout.
apiVersion: v1
kind: Pod
metadata:
  name: old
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
