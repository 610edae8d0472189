rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="tandem", instance="well"}', values: 1+0x30 }
      - { series: 'tandem_worker_restarts_total{instance="well"}', values: 0 0 1+0x28 }
      - { series: 'tandem_worker_step_age_seconds{instance="well"}', values: 2+0x30 }
      - { series: 'tandem_requests_total{instance="well", outcome="cancelled"}', values: 0+1x30 }
      - { series: 'tandem_queue_time_seconds_bucket{instance="well", le="1"}', values: 0+9x30 }
      - { series: 'tandem_queue_time_seconds_bucket{instance="well", le="+Inf"}', values: 0+9x30 }
      - { series: 'tandem_worker_saturations_total{instance="well"}', values: 5+0x30 }
      - { series: 'tandem_worker_gpu_throttled{instance="well", reason="power_cap"}', values: 1+0x30 }
      - { series: 'tandem_worker_gpu_ecc_errors_total{instance="well", kind="corrected"}', values: 3+0x30 }
      - { series: 'tandem_worker_gpu_sample_timestamp_seconds{instance="well"}', values: 0+60x30 }

      - { series: 'up{job="tandem", instance="sick"}', values: 0+0x30 }
      - { series: 'tandem_worker_restarts_total{instance="sick"}', values: 0+1x30 }
      - { series: 'tandem_worker_step_age_seconds{instance="sick"}', values: 0+60x30 }
      - { series: 'tandem_requests_total{instance="sick", outcome="failed"}', values: 0+1x30 }
      - { series: 'tandem_queue_time_seconds_bucket{instance="sick", le="120"}', values: 0+0x30 }
      - { series: 'tandem_queue_time_seconds_bucket{instance="sick", le="+Inf"}', values: 0+9x30 }
      - { series: 'tandem_worker_saturations_total{instance="sick"}', values: 0+5x30 }
      - { series: 'tandem_worker_gpu_throttled{instance="sick", reason="heat"}', values: 1+0x30 }
      - { series: 'tandem_worker_gpu_ecc_errors_total{instance="sick", kind="uncorrected"}', values: 1+0x30 }
      - { series: 'tandem_worker_gpu_sample_timestamp_seconds{instance="sick"}', values: 0+0x30 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{instance="sick"}', value: 9 }
