# Prometheus alert rules for Statelatch. Scrape the sidecars in a job named `statelatch`.
#
# A counter is one sidecar's, so counters are summed. A gauge describes a store, which sidecars may
# share, so gauges are taken once for each `ledger`. `increase` extrapolates, and would make 5.08 of
# 5 events, so counts are rounded.
groups:
  - name: statelatch
    rules:
      - alert: StatelatchDenialRateHigh
        # The floor keeps one denial in a quiet hour from being an alert.
        expr: |
          sum(increase(statelatch_decisions_total{verdict="deny"}[1h]))
            / sum(increase(statelatch_decisions_total[1h])) > 0.005
          and round(sum(increase(statelatch_decisions_total{verdict="deny"}[1h]))) > 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 0.5% of proposals are denied. See `statelatch watch --verdict deny`.
      - alert: StatelatchStateDrift
        expr: |
          round(sum(
            increase(statelatch_health_signs_total{sign=~"stale_fingerprint|failed_check"}[1h]))) > 5
        labels: {severity: warning}
        annotations:
          summary: Over 5 stale fingerprints and failed checks in an hour.
      - alert: StatelatchActionsNeedPeople
        expr: topk(3, round(sum by (action) (increase(statelatch_person_needed_total[1h])))) > 20
        for: 15m
        labels: {severity: info}
        annotations:
          summary: This action needed a person over 20 times in an hour.
      - alert: StatelatchReviewBacklog
        expr: |
          max by (ledger) (statelatch_reviews_waiting) > 20
          or max by (ledger) (statelatch_reviews_oldest_age_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 20 reviews wait, or one has waited half an hour. See `statelatch reviews`.
      - alert: StatelatchBreakerTripped
        expr: sum(increase(statelatch_holds_total{cause="breaker"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A session's breaker has tripped. See `statelatch holds`.
      - alert: StatelatchAgentPaused
        expr: max by (ledger) (statelatch_agent_paused) > 0
        labels: {severity: critical}
        annotations:
          summary: The agent is paused, and every proposal is denied until `statelatch resume`.
      - alert: StatelatchCircuitOpen
        expr: max by (ledger, backend) (statelatch_circuit_open) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: This backend's circuit has not closed for five minutes.
      - alert: StatelatchSlowDecisions
        expr: |
          histogram_quantile(0.99,
            sum by (instance, le) (rate(statelatch_decision_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of this sidecar's decisions take more than 100 ms.
      - alert: StatelatchCallsFailing
        # With a full disk a sidecar is up, reads its store, and denies nothing.
        expr: |
          sum by (instance, reason) (
            rate(statelatch_failed_calls_total{
              reason=~"STORE_FAILED|LEDGER_DAMAGED|OVERLOADED|INTERNAL"}[3m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: This sidecar has been failing calls for five minutes. See its log.
      - alert: StatelatchDown
        expr: |
          min by (instance) (up{job="statelatch"}) < 1
          or min by (instance) (statelatch_store_readable) < 1
          or min by (instance) (statelatch_deciding) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: This sidecar does not answer, cannot use its store, or has a superseded policy.
