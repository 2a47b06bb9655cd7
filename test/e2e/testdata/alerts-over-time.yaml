# For "promtool test rules": which alerts fire in the end, and which never do.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'rdma_shared_port_counter_total{node="rising", counter="symbol_error"}', values: 0+3x60}
      - {series: 'rdma_shared_port_counter_total{node="rising-on-roce", counter="rx_crc_errors"}', values: 0+1x60}
      - {series: 'rdma_shared_port_counter_total{node="one-burst", counter="symbol_error"}', values: 0x4 900x55}
      - {series: 'rdma_shared_port_counter_total{node="reset", counter="symbol_error"}', values: 900x4 0x55}
      - {series: 'rdma_shared_port_counter_total{node="unreadable", counter="symbol_error"}', values: 900x4 _x7 900x48}
      - {series: 'rdma_shared_port_counter_total{node="tenant", counter="rnr_nak_retry_err"}', values: 0+900x60}
      - {series: 'rdma_shared_port_active{node="down"}', values: 1x4 0x55}
      - {series: 'rdma_shared_port_active{node="blink"}', values: 1x4 0 1x54}
      - {series: 'rdma_shared_hca_problems{node="flaps", reason="RDMAPortFlapping"}', values: 1x60}
      - {series: 'rdma_shared_hca_problems{node="slow", reason="RDMAPortSlow"}', values: 1x60}
      - {series: 'rdma_shared_hca_problems{node="narrow", reason="RDMAPCIeDegraded"}', values: 1x60}
      - {series: 'rdma_shared_problems{node="missed", reason="RDMAMemlockMissed"}', values: 1x60}
      - {series: 'rdma_shared_port_counter_total{node="lossy", counter="packet_seq_err"}', values: 0+60000x60}
      - {series: 'rdma_shared_port_counter_total{node="lossy", counter="port_xmit_packets"}', values: 0+30000000x60}
      - {series: 'rdma_shared_port_counter_total{node="busy", counter="packet_seq_err"}', values: 0+600x60}
      - {series: 'rdma_shared_port_counter_total{node="busy", counter="port_xmit_packets"}', values: 0+600000000x60}
      - {series: 'rdma_shared_port_counter_total{node="peer-died", counter="local_ack_timeout_err"}', values: 0x4 900x55}
      - {series: 'rdma_shared_port_counter_total{node="peer-died", counter="port_xmit_packets"}', values: 0x4 900x55}
      - {series: 'rdma_shared_fabric_ready{node="bad-port", status="false"}', values: 1x60}
    promql_expr_test:
      - expr: max by (alertname, node) (max_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 55m
        exp_samples:
          - {labels: '{alertname="RDMALinkErrors", node="rising"}', value: 1}
          - {labels: '{alertname="RDMALinkErrors", node="rising-on-roce"}', value: 1}
          - {labels: '{alertname="RDMAPortDown", node="down"}', value: 1}
          - {labels: '{alertname="RDMAPortFlapping", node="flaps"}', value: 1}
          - {labels: '{alertname="RDMAPortSlow", node="slow"}', value: 1}
          - {labels: '{alertname="RDMAPCIeDegraded", node="narrow"}', value: 1}
          - {labels: '{alertname="RDMAMemlockMissed", node="missed"}', value: 1}
          - {labels: '{alertname="RDMARetransmissions", node="lossy"}', value: 1}
          - {labels: '{alertname="RDMAFabricNotReady", node="bad-port"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'rdma_shared_pool_shares{node="fresh"}', values: 8x150}
      - {series: 'rdma_shared_fabric_check_age_seconds{node="fresh"}', values: 80000+60x150}
      - {series: 'rdma_shared_fabric_check_age_seconds{node="old"}', values: 180000+60x150}
      - {series: 'rdma_shared_fabric_ready{node="unknown", status="unknown"}', values: 1x150}
      - {series: 'rdma_shared_fabric_ready{node="full-for-a-while", status="unknown"}', values: 1x60 0x89}
      - {series: 'rdma_shared_pool_shares{node="never"}', values: 8x150}
    promql_expr_test:
      - expr: max by (alertname, node) (max_over_time(ALERTS{alertstate="firing"}[3h]))
        eval_time: 140m
        exp_samples:
          - {labels: '{alertname="RDMAFabricCheckStale", node="old"}', value: 1}
          - {labels: '{alertname="RDMAFabricCheckStale", node="unknown"}', value: 1}
          - {labels: '{alertname="RDMAFabricCheckStale", node="never"}', value: 1}
