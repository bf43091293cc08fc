rule_files: [../../deploy/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy service with a slow drain raises nothing
    interval: 1m
    input_series:
      - {series: 'nodelife_watch_lag_seconds{stream="Node"}', values: 2x30}
      - {series: 'nodelife_queue_age_seconds', values: 0x10 90 0x19}
      - {series: 'nodelife_group_halted{group="web"}', values: 0x30}
      - {series: 'nodelife_blocked_seconds{node="n1", stuck="false"}', values: 0+60x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: each trouble fires once, with two web processes and a reason that changes
    interval: 1m
    input_series:
      - {series: 'nodelife_blocked_seconds{node="n1", stuck="true", reason="A", instance="1"}', values: 0+60x3 stale}
      - {series: 'nodelife_blocked_seconds{node="n1", stuck="true", reason="B", instance="1"}', values: _x4 0+60x20}
      - {series: 'nodelife_group_halted{group="web", instance="1"}', values: 1x20}
      - {series: 'nodelife_group_halted{group="web", instance="2"}', values: 1x20}
      - {series: 'nodelife_watch_lag_seconds{stream="Node"}', values: 0+60x20}
      - {series: 'nodelife_watch_lag_seconds{stream="Pod"}', values: 0+60x20}
      - {series: 'nodelife_queue_age_seconds', values: 0+60x20}
      - {series: 'nodelife_retrying_objects', values: 1x20}
      - {series: 'nodelife_undelivered_seconds{channel="events"}', values: 0+60x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="NodelifeDrainStuck"}', value: 1}
          - {labels: '{alertname="NodelifeRolloutHalted"}', value: 1}
          - {labels: '{alertname="NodelifeWatcherSilent"}', value: 1}
          - {labels: '{alertname="NodelifeWorkersSilent"}', value: 1}
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 17m
        exp_samples: [{labels: '{}', value: 6}]

  - name: a node that stays skipped fires
    interval: 1m
    input_series:
      - {series: 'nodelife_watch_lag_seconds{stream="Node"}', values: 2x70}
      - {series: 'nodelife_node_skipped{group="web", node="n1"}', values: 1x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{alertname="NodelifeNodeSkipped"}', value: 1}]

  - name: a failed node fires one alert, and a healthy one that is preserved none
    interval: 1m
    input_series:
      - {series: 'nodelife_watch_lag_seconds{stream="Node"}', values: 2x40}
      - {series: 'nodelife_node_failed{node="n1"}', values: 1x40}
      - {series: 'nodelife_node_failed{node="n2"}', values: 1x40}
      - {series: 'nodelife_node_preserved{node="n2"}', values: 1x40}
      - {series: 'nodelife_node_preserved{node="n3"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="NodelifeNodeFailed", node="n1"}', value: 1}
          - {labels: '{alertname="NodelifeFailedNodePreserved", node="n2"}', value: 1}

  - name: losing the metrics fires
    interval: 1m
    input_series:
      - {series: 'nodelife_watch_lag_seconds{stream="Node"}', values: 2 2 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="NodelifeMetricsAbsent"}', value: 1}]
