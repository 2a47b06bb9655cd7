groups:
  - name: rdma-shared-driver
    rules:
      - alert: RDMAPoolEmpty
        expr: max by (node, pool) (rdma_shared_pool_shares) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} offers nothing on {{ $labels.node }}.
          description: Run inspect in the driver's pod on that node to see why.
          runbook_url: docs/runbook.md#rdmapoolempty
      - alert: RDMAPoolUnhealthy
        expr: min by (node, pool) (rdma_shared_pool_healthy) == 0 and max by (node, pool) (rdma_shared_pool_shares) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has too few ACTIVE ports on {{ $labels.node }}.
          description: kubectl rdma inspect {{ $labels.node }} shows which ports are down, too slow or flapping.
          runbook_url: docs/runbook.md#rdmapoolunhealthy
      - alert: RDMAConfigRejected
        expr: max by (node) (rdma_shared_config_rejected) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The driver on {{ $labels.node }} rejects its config.
          description: It serves the last good config, but will not start again with this one. Its log says what to fix.
          runbook_url: docs/runbook.md#rdmaconfigrejected
      - alert: RDMAKeyIgnored
        expr: max by (node) (rdma_shared_problems{reason="RDMAKeyIgnored"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The driver on {{ $labels.node }} ignores a key that was probably meant to narrow a pool.
          description: A pool may give more than it should. The driver's log names the key.
          runbook_url: docs/runbook.md#rdmakeyignored
      - alert: RDMAPoolNearlyFull
        expr: max by (node, pool) (rdma_shared_pool_shares_used / (rdma_shared_pool_shares > 0)) >= 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is {{ $value | humanizePercentage }} full on {{ $labels.node }}.
          description: kubectl rdma pods -A shows who holds it. Raise rdmaHcaMax if the HCAs can take more pods.
          runbook_url: docs/runbook.md#rdmapoolnearlyfull
      - alert: RDMAPodNearItsLimit
        expr: >-
          max by (node, namespace, pod, hca) (
          rdma_shared_pod_hca_objects / rdma_shared_pod_hca_objects_limit >= 0.9
          or rdma_shared_pod_hca_handles / rdma_shared_pod_hca_handles_limit >= 0.9)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pod {{ $labels.namespace }}/{{ $labels.pod }} uses {{ $value | humanizePercentage }} of its podLimits on {{ $labels.hca }}.
          description: At the limit it cannot open the HCA, or make another queue pair or memory region.
          runbook_url: docs/runbook.md#rdmapodnearitslimit
      - alert: RDMAPortDown
        expr: max by (node, hca, port) (rdma_shared_port_active) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Port {{ $labels.port }} of {{ $labels.hca }} on {{ $labels.node }} is not ACTIVE.
          description: kubectl rdma pods -A --node {{ $labels.node }} --hca {{ $labels.hca }} shows who holds it.
          runbook_url: docs/runbook.md#rdmaportdown
      - alert: RDMAPortFlapping
        expr: max by (node, hca, port) (rdma_shared_hca_problems{reason="RDMAPortFlapping"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Port {{ $labels.port }} of {{ $labels.hca }} on {{ $labels.node }} keeps going down.
          description: kubectl rdma pods -A --node {{ $labels.node }} --hca {{ $labels.hca }} shows who holds it.
          runbook_url: docs/runbook.md#rdmaportflapping
      - alert: RDMAPortSlow
        expr: max by (node, hca, port) (rdma_shared_hca_problems{reason="RDMAPortSlow"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Port {{ $labels.port }} of {{ $labels.hca }} on {{ $labels.node }} is slower than it should be.
          description: kubectl rdma pods -A --node {{ $labels.node }} --hca {{ $labels.hca }} shows who holds it.
          runbook_url: docs/runbook.md#rdmaportslow
      - alert: RDMAPCIeDegraded
        expr: max by (node, hca) (rdma_shared_hca_problems{reason="RDMAPCIeDegraded"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The PCIe link of {{ $labels.hca }} on {{ $labels.node }} is slower or narrower than it can be.
          description: kubectl rdma pods -A --node {{ $labels.node }} --hca {{ $labels.hca }} shows who holds it.
          runbook_url: docs/runbook.md#rdmapciedegraded
      # Only the link's own errors count, since a tenant can drive others, such as retries. The wait is longer than
      # the window, so that one burst, as when a cable is plugged in, does not fire.
      - alert: RDMALinkErrors
        expr: >-
          max by (node, hca, port) (increase(rdma_shared_port_counter_total{
          counter=~"symbol_error|link_error_recovery|local_link_integrity_errors|port_rcv_errors|rx_crc_errors"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The link errors of port {{ $labels.port }} of {{ $labels.hca }} on {{ $labels.node }} keep rising.
          description: kubectl rdma pods -A --node {{ $labels.node }} --hca {{ $labels.hca }} shows who holds it.
          runbook_url: docs/runbook.md#rdmalinkerrors
      # These count packets that were lost on the way: mlx5's names, bnxt_re's, EFA's and soft-RoCE's. RDMA goes back and
      # sends all that followed again, so a little loss costs much. Retries for lack of a receive buffer are the job's own.
      - alert: RDMARetransmissions
        expr: >-
          max by (node, hca, port) (rate(rdma_shared_port_counter_total{
          counter=~"packet_seq_err|out_of_sequence|local_ack_timeout_err|roce_adp_retrans|to_retransmits|seq_err_naks_rcvd|retrans_pkts|completer_retry_err|out_of_seq_request"}[2m])) > 0.1
          > 0.0001 * max by (node, hca, port) (rate(rdma_shared_port_counter_total{
          counter=~"port_xmit_packets|port_rcv_packets|tx_pkts|rx_pkts|sent_pkts|rcvd_pkts"}[2m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Port {{ $labels.port }} of {{ $labels.hca }} on {{ $labels.node }} loses packets, and sends them again.
          description: Jobs on it are slow. kubectl rdma pods -A --node {{ $labels.node }} --hca {{ $labels.hca }} shows who holds it.
          runbook_url: docs/runbook.md#rdmaretransmissions
      - alert: RDMAMemlockMissed
        expr: max by (node) (rdma_shared_problems{reason="RDMAMemlockMissed"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A container on {{ $labels.node }} may lack its pool's memlock.
          description: kubectl rdma inspect {{ $labels.node }} names it. It may fail to register memory until its pod is restarted.
          runbook_url: docs/runbook.md#rdmamemlockmissed
