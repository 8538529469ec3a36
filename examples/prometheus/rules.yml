groups:
  - name: streammetrics
    rules:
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

      # A job that has died has no series left to be zero, so it is found by those that it had.
      - alert: ModelUnwatched
        expr: |
          sum by (job) (increase(streammetrics_events_total[30m])) == 0
            or (
              count by (job) (last_over_time(streammetrics_events_total[7d]))
                unless count by (job) (streammetrics_events_total)
            )
            or absent(streammetrics_events_total)
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: No labelled events are arriving

      # A window ends at its newest event, so one of old events looks healthy. Where truth comes
      # late, allow for its delay.
      - alert: WindowStale
        expr: time() - streammetrics_latest_event_seconds > 3600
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
