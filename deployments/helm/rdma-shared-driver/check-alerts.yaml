# The chart adds these to alerts.yaml if check.schedule is set. It replaces 172800 by twice check.maxAge, in seconds.
- alert: RDMAFabricNotReady
  expr: max by (node) (rdma_shared_fabric_ready{status="false"}) == 1
  labels: {severity: warning}
  annotations:
    summary: The check has found a bad port on {{ $labels.node }}.
    description: kubectl rdma status --node {{ $labels.node }} names the port and the cause.
    runbook_url: docs/runbook.md#rdmafabricnotready
# The last part is for a node that has never been checked.
- alert: RDMAFabricCheckStale
  expr: >-
    max by (node) (rdma_shared_fabric_check_age_seconds) > 172800
    or max by (node) (rdma_shared_fabric_ready{status="unknown"}) == 1
    or (max by (node) (rdma_shared_pool_shares) > 0 unless max by (node) (rdma_shared_fabric_check_age_seconds))
  for: 2h
  labels: {severity: warning}
  annotations:
    summary: Nobody knows whether the fabric of {{ $labels.node }} works.
    description: The scheduled check has not run, or cannot test the node. kubectl rdma status --node {{ $labels.node }} says why.
    runbook_url: docs/runbook.md#rdmafabriccheckstale
