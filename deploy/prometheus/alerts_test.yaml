# For `promtool test rules`: all is well for ten minutes, but for blips, and then nothing is.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tillwatch"}', values: 1x9 0x90}
      - {series: 'tillwatch_database_up', values: 1x9 0x90}
      - {series: 'tillwatch_request_seconds_count{status="201"}', values: 0+100x99}
      - {series: 'tillwatch_request_seconds_count{status="503"}', values: 0x9 50+50x90}
      - {series: 'tillwatch_network_lagging{network="base", instance="a"}', values: 0x9 1x90}
      - {series: 'tillwatch_network_lagging{network="base", instance="b"}', values: 0x9 1x90}
      - {series: 'tillwatch_network_lagging{network="bitcoin"}', values: 0 1 1 0x96}
      - {series: 'tillwatch_network_halted{network="base"}', values: 0x9 1x90}
      - {series: 'tillwatch_work_oldest_due_seconds{kind="delivery"}', values: 20x9 60+60x90}
      - {series: 'tillwatch_work_due{kind="review"}', values: 0 9 0 4 0x5 3x90}
      - {series: 'tillwatch_endpoints_failing', values: 0x9 1x90}
      - {series: 'tillwatch_price_usable{symbol="ETH"}', values: 1x9 0x90}
      - {series: 'tillwatch_gas_low{network="base", store="sto_1"}', values: 0x9 1x90}
      - {series: 'tillwatch_payouts_frozen{network="base", store="sto_1"}', values: 0x9 1x90}
      - {series: 'tillwatch_failures_open', values: 0x9 1x90}
      - {series: 'tillwatch_backup_timestamp_seconds', values: 0x9 -200000x90}
      - {series: 'tillwatch_database_writable', values: 1x9 0x90}
      - {series: 'tillwatch_worker_silent_seconds', values: 3 70 3x7 60+60x90}
      - {series: 'tillwatch_deliveries_overdue', values: 0x9 3x90}
      - {series: 'tillwatch_alerts_unread{kind="gas_low", store="sto_1", urgent="no"}', values: 1x99}
      - series: 'tillwatch_alerts_unread{kind="wallet_changed", store="sto_1", urgent="yes"}'
        values: _x10 1x89
      - {series: 'tillwatch_follow_ups_open{reason="late", store="sto_1"}', values: _x10 2x89}
      - {series: 'tillwatch_alerts_unmailed_seconds', values: 900x9 960+60x90}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[10m])
        eval_time: 9m
        exp_samples: []
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="TillwatchDown"}', value: 1}
          - {labels: '{alertname="TillwatchDatabaseDown"}', value: 1}
          - {labels: '{alertname="TillwatchRequestsFailing"}', value: 1}
          - {labels: '{alertname="TillwatchNetworkLagging", network="base"}', value: 1}
          - {labels: '{alertname="TillwatchNetworkHalted", network="base"}', value: 1}
          - {labels: '{alertname="TillwatchBacklog", kind="delivery"}', value: 1}
          - {labels: '{alertname="TillwatchPaymentsNotUpdated"}', value: 1}
          - {labels: '{alertname="TillwatchWebhooksFailing"}', value: 1}
          - {labels: '{alertname="TillwatchNoPrice", symbol="ETH"}', value: 1}
          - {labels: '{alertname="TillwatchGasLow", network="base", store="sto_1"}', value: 1}
          - {labels: '{alertname="TillwatchPayoutsFrozen", network="base", store="sto_1"}', value: 1}
          - {labels: '{alertname="TillwatchStepsFailed"}', value: 1}
          - {labels: '{alertname="TillwatchDatabaseNotWritable"}', value: 1}
          - {labels: '{alertname="TillwatchNoWorker"}', value: 1}
          - {labels: '{alertname="TillwatchWebhooksOverdue"}', value: 1}
          - {labels: '{alertname="TillwatchUrgentAlert", kind="wallet_changed", store="sto_1"}', value: 1}
          - {labels: '{alertname="TillwatchMoneyNeedsDecision", reason="late", store="sto_1"}', value: 1}
          - {labels: '{alertname="TillwatchMailFailing"}', value: 1}
          - {labels: '{alertname="TillwatchBackupOld"}', value: 1}
