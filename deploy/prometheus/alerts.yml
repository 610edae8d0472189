groups:
  - name: tandem
    rules:
      - alert: TandemDown
        expr: up{job="tandem"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Its log says why it exited."

      - alert: TandemWorkersRestarting
        expr: increase(tandem_worker_restarts_total[1h]) >= 2
        labels: { severity: warning }
        annotations:
          summary: "The workers of {{ $labels.instance }} keep failing. Read its log, and run tandem doctor."

      - alert: TandemStepStuck
        expr: tandem_worker_step_age_seconds > 60
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has been in one step for over a minute."

      - alert: TandemRequestsFailing
        expr: increase(tandem_requests_total{outcome="failed"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Requests fail on {{ $labels.instance }}. Its log has the cause of each."

      - alert: TandemQueueSlow
        expr: histogram_quantile(0.9, rate(tandem_queue_time_seconds_bucket[10m])) > 60
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Requests wait over a minute on {{ $labels.instance }}. Add a replica."

      - alert: TandemValuesSaturating
        expr: increase(tandem_worker_saturations_total[15m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Values overflow FP16 on {{ $labels.instance }}, so answers may suffer."

      - alert: TandemGpuThrottled
        expr: tandem_worker_gpu_throttled{reason!="power_cap"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The GPU of {{ $labels.instance }} is slowed ({{ $labels.reason }}). Check its air and its power."

      - alert: TandemGpuMemoryErrors
        expr: tandem_worker_gpu_ecc_errors_total{kind="uncorrected"} > 0
        labels: { severity: critical }
        annotations:
          summary: "The GPU of {{ $labels.instance }} has uncorrected memory errors. Reboot, or replace it."

      - alert: TandemGpuSilent
        expr: time() - tandem_worker_gpu_sample_timestamp_seconds > 120
        labels: { severity: critical }
        annotations:
          summary: "The GPU of {{ $labels.instance }} no longer answers its driver. Look for Xid in the kernel's log."
