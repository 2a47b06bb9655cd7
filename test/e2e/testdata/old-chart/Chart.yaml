apiVersion: v2
name: rdma-shared-device-plugin
version: 1.5.3
description: >-
  A stand-in with the names, selector and mounts of lol-iot's chart. It runs our image at the original's path,
  as a swap of images would.
