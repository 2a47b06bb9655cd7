# Gives a pod a macvlan on the RDMA netdev, and so a GID of its own. The lab runs this CNI config without Multus,
# and moves the range for its second node. On a cluster, use an IPAM plugin that keeps addresses unique over all nodes.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: roce
  namespace: jobs
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "name": "roce",
      "plugins": [{
        "type": "macvlan",
        "master": "ib0",
        "mode": "bridge",
        "ipam": {
          "type": "host-local",
          "ranges": [[{"subnet": "192.168.10.0/24", "rangeStart": "192.168.10.16", "rangeEnd": "192.168.10.31"}]]
        }
      }]
    }
