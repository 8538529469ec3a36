groups:
  - name: streammetrics
    rules:
      - alert: ModelQualityDropped
        expr: streammetrics_drop
        labels:
          severity: page
        annotations:
          summary: '{{ $labels.metric }} {{ $labels.class }} fell to {{ $value | printf "%.3f" }}'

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

      - alert: ModelUnwatched
        expr: sum by (job) (increase(streammetrics_events_total[30m])) == 0 or absent(streammetrics_events_total)
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: No labelled events are arriving

      - alert: TruthMissing
        expr: |
          sum by (job) (increase(streammetrics_expired_total[6h]))
            > sum by (job) (increase(streammetrics_matched_total[6h]))
        labels:
          severity: ticket
        annotations:
          summary: Most predictions never get their truth
