# Every process reports the same state, so each rule takes the worst of them.
# The scrape job is expected to be named tillwatch.
groups:
  - name: tillwatch
    rules:
      - alert: TillwatchDown
        expr: absent(up{job="tillwatch"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No process of the gateway can be scraped.

      - alert: TillwatchDatabaseDown
        expr: min(tillwatch_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A process cannot use the database.

      - alert: TillwatchDatabaseNotWritable
        expr: min(tillwatch_database_writable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The database is read-only or its disk is full, so no payment can be made.

      - alert: TillwatchNoWorker
        expr: min(tillwatch_worker_silent_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, so no payment is filled and no webhook or mail is sent.

      - alert: TillwatchRequestsFailing
        expr: >-
          sum(rate(tillwatch_request_seconds_count{status=~"5.."}[5m]))
          / sum(rate(tillwatch_request_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests are failing or turned away.

      - alert: TillwatchQuotaExhausted
        expr: max by (network) (tillwatch_network_quota_exhausted) == 1
        labels: {severity: warning}
        annotations:
          summary: A provider of {{ $labels.network }} refuses calls, as its quota is exhausted.

      - alert: TillwatchNetworkLagging
        expr: max by (network) (tillwatch_network_lagging) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.network }} is behind, and hidden from new checkouts."

      - alert: TillwatchNetworkHalted
        expr: max by (network) (tillwatch_network_halted) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.network }} has halted. tillwatch doctor says why."

      - alert: TillwatchBacklog
        expr: max by (kind) (tillwatch_work_oldest_due_seconds) > 300
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Work of the kind {{ $labels.kind }} has waited over five minutes for a worker."

      # The marks that watchers leave on payments carry no time, so they are counted.
      - alert: TillwatchPaymentsNotUpdated
        expr: max(tillwatch_work_due{kind="review"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Payments have been waiting for a worker at every scrape for five minutes.

      - alert: TillwatchWebhooksFailing
        expr: max(tillwatch_endpoints_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A shop's webhook endpoint is failing.

      - alert: TillwatchWebhooksOverdue
        expr: max(tillwatch_deliveries_overdue) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A shop keeps refusing some webhooks, so paid orders may not be shipped.

      - alert: TillwatchUrgentAlert
        expr: max by (kind, store) (tillwatch_alerts_unread{urgent="yes"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "The dashboard has an unread alert of the kind {{ $labels.kind }}."

      - alert: TillwatchMoneyNeedsDecision
        expr: max by (reason, store) (tillwatch_follow_ups_open) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Follow-ups with the reason {{ $labels.reason }} wait for a decision."

      # The rest of a flood is held back for 15 minutes on purpose.
      - alert: TillwatchMailFailing
        expr: max(tillwatch_alerts_unmailed_seconds) > 1200
        labels: {severity: warning}
        annotations:
          summary: Alerts are not being mailed. tillwatch doctor says why.

      - alert: TillwatchNoPrice
        expr: min by (symbol) (tillwatch_price_usable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No quote can be given that needs the price of {{ $labels.symbol }}."

      - alert: TillwatchGasLow
        expr: max by (network, store) (tillwatch_gas_low) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Sweeps on {{ $labels.network }} wait for gas. tillwatch doctor gives the address."

      - alert: TillwatchPayoutsFrozen
        expr: max by (network, store) (tillwatch_payouts_frozen) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Payouts on {{ $labels.network }} are frozen."

      - alert: TillwatchStepsFailed
        expr: max(tillwatch_failures_open) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Failure review has entries.

      - alert: TillwatchBackupOld
        expr: time() - max(tillwatch_backup_timestamp_seconds) > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: tillwatch backup has not succeeded for two days.
