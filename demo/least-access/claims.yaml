# A claim can ask for less than its pool gives.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: narrowed
spec:
  spec:
    devices:
      requests:
        - name: rdma
          exactly:
            deviceClassName: full.rdma
      config:
        - opaque:
            driver: shared.dra.rdma
            parameters: {apiVersion: shared.dra.rdma/v1alpha1, kind: RDMAConfig, access: verbs}
---
apiVersion: v1
kind: Pod
metadata:
  name: narrowed
spec:
  resourceClaims:
    - {name: rdma, resourceClaimTemplateName: narrowed}
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      resources:
        claims: [{name: rdma}]
---
# It cannot get more.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: not-widened
spec:
  spec:
    devices:
      requests:
        - name: rdma
          exactly:
            deviceClassName: verbs.rdma
      config:
        - opaque:
            driver: shared.dra.rdma
            parameters: {apiVersion: shared.dra.rdma/v1alpha1, kind: RDMAConfig, access: full}
---
apiVersion: v1
kind: Pod
metadata:
  name: not-widened
spec:
  resourceClaims:
    - {name: rdma, resourceClaimTemplateName: not-widened}
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      resources:
        claims: [{name: rdma}]
---
# An admin can make a class that gives less.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: mad.rdma
spec:
  selectors:
    - cel:
        expression: device.driver == "shared.dra.rdma" && device.attributes["shared.dra.rdma"].resourceName == "full"
  config:
    - opaque:
        driver: shared.dra.rdma
        parameters: {apiVersion: shared.dra.rdma/v1alpha1, kind: RDMAConfig, access: mad}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: by-class
spec:
  spec:
    devices:
      requests:
        - name: rdma
          exactly:
            deviceClassName: mad.rdma
---
apiVersion: v1
kind: Pod
metadata:
  name: by-class
spec:
  resourceClaims:
    - {name: rdma, resourceClaimTemplateName: by-class}
  containers:
    - name: main
      image: localhost/rdma-tools:lab
      resources:
        claims: [{name: rdma}]
