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
