# For `promtool test rules`.
rule_files: [../../../deploy/monitoring/alerts.yaml]
# Out of step with the samples, as in life, so that `increase` extrapolates.
evaluation_interval: 47s
tests:
  - name: just short of every threshold
    interval: 1m
    input_series:
      - series: 'statelatch_decisions_total{instance="a",verdict="allow"}'
        values: 0+1000x70
      - series: 'statelatch_decisions_total{instance="b",verdict="deny"}'
        values: 0+4x70
      - series: 'statelatch_health_signs_total{instance="a",sign="stale_fingerprint"}'
        values: 0x30 2x40
      - series: 'statelatch_health_signs_total{instance="b",sign="failed_check"}'
        values: 0x30 3x40
      - series: 'statelatch_failed_calls_total{instance="a",reason="SESSION_NOT_FOUND"}'
        values: 0+9x70
      - series: 'statelatch_failed_calls_total{instance="a",reason="STORE_FAILED"}'
        values: 0x68 9x2
      - series: 'statelatch_person_needed_total{action="pay"}'
        values: 0x30 20x40
      - series: 'statelatch_reviews_waiting{instance="a",ledger="shared"}'
        values: 20x70
      - series: 'statelatch_reviews_waiting{instance="b",ledger="shared"}'
        values: 20x70
      - series: 'statelatch_reviews_oldest_age_seconds{ledger="other"}'
        values: 1800x70
      - series: 'statelatch_holds_total{cause="breaker"}'
        values: 0x10 1x60
      - series: 'statelatch_agent_paused{instance="a",ledger="shared"}'
        values: 0x70
      - series: 'statelatch_agent_paused{instance="b",ledger="shared"}'
        values: 0x70
      - series: 'statelatch_circuit_open{ledger="shared",backend="bank"}'
        values: 0x70
      - series: 'statelatch_decision_duration_seconds_bucket{le="0.1"}'
        values: 0+995x70
      - series: 'statelatch_decision_duration_seconds_bucket{le="0.25"}'
        values: 0+1000x70
      - series: 'statelatch_decision_duration_seconds_bucket{le="+Inf"}'
        values: 0+1000x70
      - series: 'up{job="statelatch",instance="a"}'
        values: 1x70
      - series: 'statelatch_store_readable{instance="b"}'
        values: 1x70
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: []
  - name: just past every threshold
    interval: 1m
    input_series:
      - series: 'statelatch_decisions_total{instance="a",verdict="allow"}'
        values: 0+1000x70
      - series: 'statelatch_decisions_total{instance="b",verdict="deny"}'
        values: 0+6x70
      - series: 'statelatch_health_signs_total{instance="a",sign="stale_fingerprint"}'
        values: 0x30 3x40
      - series: 'statelatch_health_signs_total{instance="b",sign="failed_check"}'
        values: 0x30 3x40
      - series: 'statelatch_person_needed_total{action="pay"}'
        values: 0x30 21x40
      - series: 'statelatch_failed_calls_total{instance="a",reason="STORE_FAILED"}'
        values: 0x60 1+1x10
      - series: 'statelatch_reviews_waiting{instance="a",ledger="shared"}'
        values: 21x70
      - series: 'statelatch_reviews_waiting{instance="b",ledger="shared"}'
        values: 21x70
      - series: 'statelatch_reviews_oldest_age_seconds{ledger="other"}'
        values: 1801x70
      - series: 'statelatch_holds_total{cause="breaker"}'
        values: 0x60 1x10
      - series: 'statelatch_agent_paused{instance="a",ledger="shared"}'
        values: 1x70
      - series: 'statelatch_agent_paused{instance="b",ledger="shared"}'
        values: 1x70
      - series: 'statelatch_circuit_open{ledger="shared",backend="bank"}'
        values: 1x70
      - series: 'statelatch_decision_duration_seconds_bucket{le="0.1"}'
        values: 0+980x70
      - series: 'statelatch_decision_duration_seconds_bucket{le="0.25"}'
        values: 0+1000x70
      - series: 'statelatch_decision_duration_seconds_bucket{le="+Inf"}'
        values: 0+1000x70
      - series: 'up{job="statelatch",instance="a"}'
        values: 0x70
      - series: 'statelatch_store_readable{instance="b"}'
        values: 0x70
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="StatelatchDenialRateHigh"}', value: 1}
          - {labels: '{alertname="StatelatchStateDrift"}', value: 1}
          - {labels: '{alertname="StatelatchActionsNeedPeople"}', value: 1}
          - {labels: '{alertname="StatelatchReviewBacklog"}', value: 2}
          - {labels: '{alertname="StatelatchBreakerTripped"}', value: 1}
          - {labels: '{alertname="StatelatchAgentPaused"}', value: 1}
          - {labels: '{alertname="StatelatchCircuitOpen"}', value: 1}
          - {labels: '{alertname="StatelatchSlowDecisions"}', value: 1}
          - {labels: '{alertname="StatelatchCallsFailing"}', value: 1}
          - {labels: '{alertname="StatelatchDown"}', value: 2}
  - name: a superseded sidecar, which is up and gets no calls
    interval: 1m
    input_series:
      - series: 'statelatch_deciding{instance="a"}'
        values: 1x5 0x5
      - series: 'statelatch_deciding{instance="b"}'
        values: 1x10
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="StatelatchDown", instance="a"}', value: 1}
  - name: three denials in a quiet hour
    interval: 1m
    input_series:
      - series: 'statelatch_decisions_total{verdict="deny"}'
        values: 0x30 3x40
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: []
