# To test a change: promtool test rules examples/prometheus/rules_test.yml
groups:
  - name: streammetrics
    rules:
      # While either of the first two fires, the silence of the other rules means nothing.
      - alert: WatcherBlind
        expr: streammetrics_status{status="blind"} == 1
        for: 5m
        labels:
          severity: page
        annotations:
          summary: The watcher cannot tell how the model is doing. Its /healthz says why.

      # A dead watcher has no series left to be zero. It is found by a scrape that fails, by the
      # series that its job once had, or by there being none at all.
      - alert: WatcherDown
        expr: |
          up{job="streammetrics"} == 0
            or on (job) (
              count by (job) (last_over_time(streammetrics_events_total[7d]))
                unless on (job) (streammetrics_events_total or streammetrics_status)
            )
            or on () absent(streammetrics_events_total or streammetrics_status)
        for: 5m
        labels:
          severity: page
        annotations:
          summary: The watcher does not answer

      - alert: ModelProblem
        expr: streammetrics_open_problems{problem=~"bound|prediction-mix"} > 0
        labels:
          severity: page
        annotations:
          summary: 'A problem of the type {{ $labels.problem }} is open'

      - alert: ModelQualityDropped
        expr: streammetrics_drop
        labels:
          severity: page
        annotations:
          summary: '{{ $labels.metric }} {{ $labels.class }} fell to {{ $value | printf "%.3f" }}'

      - alert: ModelIncident
        expr: streammetrics_incident_value
        labels:
          severity: page
        annotations:
          summary: '{{ $labels.metric }} {{ $labels.group }} is {{ $value | printf "%.3f" }}'

      # A fixed floor, over all replicas. The second line keeps a handful of cases from firing it.
      - alert: ClassRecallLow
        expr: |
          sum by (job, class) (increase(streammetrics_true_positives_total[1h]))
            / (sum by (job, class) (
                increase(streammetrics_true_positives_total[1h])
                + increase(streammetrics_false_negatives_total[1h])
              ) > 200)
            < 0.7
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: 'Recall of {{ $labels.class }} is {{ $value | printf "%.2f" }}'

      # The next two are for a Collector in your own program, which has no status. `watch` learns
      # which pauses are normal, such as nights and weekends, and is blind after a longer one.
      - alert: ModelUnwatched
        expr: |
          sum by (job) (increase(streammetrics_events_total[30m])) == 0
            unless on (job) streammetrics_status
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: No labelled events are arriving

      # A window ends at its newest event, so one of old events looks healthy. Where truth comes
      # late, allow for its delay.
      - alert: WindowStale
        expr: |
          time() - streammetrics_latest_event_seconds > 3600
            unless on (job) streammetrics_status
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: 'The newest event is {{ $value | humanizeDuration }} old'

      - alert: TruthMissing
        expr: |
          sum by (job) (increase(streammetrics_expired_total[6h]))
            > sum by (job) (increase(streammetrics_matched_total[6h]))
        labels:
          severity: ticket
        annotations:
          summary: Most predictions never get their truth
