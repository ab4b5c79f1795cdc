# For `promtool test rules`: all is well for ten minutes, and then nothing is.
rule_files: [../../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'waybill_retained_wal_bytes{pipeline="shop"}', values: 1e6+0x10 2e10+0x10}
      - {series: 'waybill_healthy{pipeline="shop"}', values: 1+0x10 0+0x10}
      - {series: 'waybill_database_up{pipeline="shop"}', values: 1+0x10 0+0x10}
      - {series: 'waybill_standby{pipeline="shop"}', values: 0+0x10 1+0x10}
      - {series: 'waybill_dead_letters_total{pipeline="shop"}', values: 0+0x10 1+0x10}
      - {series: 'waybill_table_state{pipeline="shop",table="t",state="drifted"}', values: _x11 1+0x10}
      - {series: 'waybill_uncaptured_tables{pipeline="shop"}', values: 0+0x10 1+0x10}
      - {series: 'up{job="waybill"}', values: 1+0x10 0+0x10}
    promql_expr_test:
      - {expr: count(ALERTS) or vector(0), eval_time: 10m, exp_samples: [{labels: "{}", value: 0}]}
      - expr: 'count(ALERTS{alertstate="firing"})'
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 8}]
