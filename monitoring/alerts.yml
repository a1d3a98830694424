# Prometheus rules for a job named frazil. The bounds are starting points.
groups:
  - name: frazil
    rules:
      - alert: FrazilDown
        expr: up{job="frazil"} == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer." }
      - alert: FrazilTakesNoWrites
        expr: frazil_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} takes no writes. /readyz says why." }
      - alert: FrazilDiskFilling
        expr: frazil_disk_free_bytes / frazil_disk_size_bytes < 0.15
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The disk has {{ $value | humanizePercentage }} left." }
      - alert: FrazilCheckpointsFailing
        expr: frazil_checkpoint_failing == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No checkpoint can be stored, so sinks wait. The log says why." }
      - alert: FrazilOverMemoryLimit
        expr: frazil_memory_bytes > frazil_memory_limit_bytes
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} uses more than --memory-limit." }
      - alert: FrazilSessionsRunningOut
        expr: frazil_sessions / frazil_max_sessions > 0.9
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $value | humanizePercentage }} of the sessions are taken." }
      - alert: FrazilSourceFailing
        expr: frazil_source_failing == 1
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.source }} cannot read. See frazil.sources." }
      - alert: FrazilSourceFallingBehind
        expr: frazil_source_lag_messages > 100000 and deriv(frazil_source_lag_messages[10m]) >= 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.source }} is {{ $value | humanize }} messages behind." }
      - alert: FrazilSlotFallingBehind
        expr: frazil_source_lag_bytes > 2^30
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Postgres keeps {{ $value | humanize1024 }}B for {{ $labels.source }}." }
      - alert: FrazilRowsRejected
        expr: increase(frazil_source_rejected_rows_total[10m]) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.source }} rejects messages. See frazil.rejected_rows." }
      - alert: FrazilViewFailing
        expr: frazil_view_failing == 1
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.view }} has failed. See frazil.views." }
      - alert: FrazilViewsStale
        expr: max by (instance) (frazil_view_staleness_seconds) > 30
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "The views are {{ $value | humanizeDuration }} behind their input." }
      - alert: FrazilSinkFailing
        expr: frazil_sink_failing == 1
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.sink }} cannot deliver. See frazil.sinks." }
      - alert: FrazilSinkFallingBehind
        expr: frazil_sink_lag_seconds > 600
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.sink }} is {{ $value | humanizeDuration }} behind." }
