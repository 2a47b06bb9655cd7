# What a GPU driver would publish, for the lab's node, which has no GPU. Nothing has to prepare these devices.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.example.com
spec:
  selectors:
    - cel: {expression: 'device.driver == "gpu.example.com"'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: made-up-gpus
spec:
  driver: gpu.example.com
  nodeName: localhost
  pool: {name: localhost, generation: 1, resourceSliceCount: 1}
  skipNodeOperations: ["*"]
  devices: # in the opposite order to the HCAs, so that taking the first of each is wrong
    - name: gpu-0
      attributes: {resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}}
    - name: gpu-1
      attributes: {resource.kubernetes.io/pcieRoot: {string: "pci0000:40"}}
