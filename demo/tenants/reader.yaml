# Lets the group "tenants" see what the nodes offer. They still cannot see who else holds a pool.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rdma-pool-reader}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, devicetaintrules]
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rdma-pool-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rdma-pool-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: tenants}
