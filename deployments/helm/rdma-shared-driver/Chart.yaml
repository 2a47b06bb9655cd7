apiVersion: v2
name: rdma-shared-driver
description: Shares a node's RDMA adapters among pods, through DRA or the device plugin API
type: application
# "make dist" stamps both.
version: 0.0.0-dev
appVersion: 0.0.0-dev
keywords: [rdma, infiniband, roce, efa, dra, device-plugin]
