# promtool test rules examples/prometheus/rules_test.yml
# Each case lists all alerts that fire at some moment, so a false one fails it too.
rule_files:
  - rules.yml
tests:
  - name: a quiet night, a restart and a short blindness raise nothing
    interval: 1m
    input_series:
      - { series: 'up{job="streammetrics", instance="a"}', values: 1x60 0x2 1x60 }
      - { series: 'streammetrics_status{job="streammetrics", instance="a", status="healthy"}', values: 1x60 stale _x2 0x2 1x57 }
      - { series: 'streammetrics_status{job="streammetrics", instance="a", status="blind"}', values: 0x60 stale _x2 1x2 0x57 }
      - { series: 'streammetrics_open_problems{job="streammetrics", instance="a", problem="bound"}', values: 0x60 stale _x2 0x60 }
      - { series: 'streammetrics_events_total{job="streammetrics", instance="a"}', values: 500x60 stale _x2 500x60 }
      - { series: 'streammetrics_latest_event_seconds{job="streammetrics", instance="a"}', values: 0x60 stale _x2 0x60 }
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 2h
        exp_samples: []

  - name: a blind watcher, until it sees again
    interval: 1m
    input_series:
      - { series: 'streammetrics_status{job="streammetrics", instance="a", status="blind"}', values: 0x9 1x19 0x10 }
      - { series: 'streammetrics_open_problems{job="streammetrics", instance="a", problem="no-truth"}', values: 0x9 1x19 0x10 }
      - { series: 'streammetrics_events_total{job="streammetrics", instance="a"}', values: 0+10x40 }
    promql_expr_test:
      - expr: &firing count by (alertname, job, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="WatcherBlind", job="streammetrics", instance="a"}', value: 1 }
      - { expr: *firing, eval_time: 35m, exp_samples: [] }

  - name: a watcher that hangs gives only its status, and is blind but not down
    interval: 1m
    input_series:
      - { series: 'streammetrics_status{job="streammetrics", status="blind"}', values: 0x9 1x20 }
      - { series: 'streammetrics_events_total{job="streammetrics"}', values: 0+10x9 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="WatcherBlind", job="streammetrics"}', value: 1 }

  - name: one of two replicas dies
    interval: 1m
    input_series:
      - { series: 'up{job="streammetrics", instance="a"}', values: 1x30 }
      - { series: 'up{job="streammetrics", instance="b"}', values: 1x9 0x20 }
      - { series: 'streammetrics_events_total{job="streammetrics", instance="a"}', values: 0+10x30 }
      - { series: 'streammetrics_events_total{job="streammetrics", instance="b"}', values: 0+10x9 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="WatcherDown", job="streammetrics", instance="b"}', value: 1 }

  - name: the only watcher dies, which is one alert
    interval: 1m
    input_series:
      - { series: 'up{job="streammetrics", instance="a"}', values: 1x9 0x20 }
      - { series: 'streammetrics_events_total{job="streammetrics", instance="a"}', values: 0+10x9 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="WatcherDown", job="streammetrics", instance="a"}', value: 1 }

  - name: a job vanishes with its target, while another lives
    interval: 1m
    input_series:
      - { series: 'streammetrics_events_total{job="live"}', values: 0+10x120 }
      - { series: 'streammetrics_events_total{job="gone"}', values: 0+10x9 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 100m
        exp_samples:
          - { labels: '{alertname="WatcherDown", job="gone"}', value: 1 }

  - name: no watcher has ever been scraped
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="WatcherDown"}', value: 1 }

  - name: a bound is broken
    interval: 1m
    input_series:
      - { series: 'streammetrics_status{job="streammetrics", status="incident"}', values: 1x10 }
      - { series: 'streammetrics_open_problems{job="streammetrics", problem="bound"}', values: 1x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="ModelProblem", job="streammetrics"}', value: 1 }

  - name: collectors with no events, and with only old ones
    interval: 1m
    input_series:
      - { series: 'streammetrics_events_total{job="idle"}', values: 500x120 }
      - { series: 'streammetrics_latest_event_seconds{job="live"}', values: 0+60x120 }
      - { series: 'streammetrics_latest_event_seconds{job="old"}', values: -604800+60x120 }
    promql_expr_test:
      - expr: *firing
        eval_time: 100m
        exp_samples:
          - { labels: '{alertname="ModelUnwatched", job="idle"}', value: 1 }
          - { labels: '{alertname="WindowStale", job="old"}', value: 1 }
