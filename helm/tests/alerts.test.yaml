# Each test names exactly the alerts that fire, so it also shows that the others stay quiet.
rule_files: [../everturn/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy fleet is quiet through a restart, a burst, a long wait and full caches
    interval: 1m
    input_series:
      - &up {series: 'up{job="everturn",instance="a"}', values: 1+0x60}
      - &gateway {series: 'everturn_http_requests_total{job="everturn",status="2xx"}', values: 0+100x60}
      - {series: 'everturn_http_requests_total{job="everturn",status="5xx"}', values: 0+0x20 10+1x39}
      - {series: 'everturn_model_calls_total{job="everturn",provider="openai",outcome="succeeded"}', values: 0+10x60}
      - {series: 'everturn_model_calls_total{job="everturn",provider="openai",outcome="failed"}', values: 0+2x60}
      - {series: 'everturn_model_calls_total{job="everturn",provider="other",outcome="failed"}', values: 0+0x20 1+0x39}
      - {series: 'everturn_log_replicas_missing{job="everturn",log="journal_0"}', values: 0+0x20 1+0x3 0+0x35}
      - {series: 'everturn_journal_damaged{job="everturn"}', values: 0+0x60}
      - {series: 'everturn_unreadable_sealed_values{job="everturn"}', values: 0+0x60}
      - {series: 'everturn_tokens_held{job="everturn"}', values: 0+0x60}
      - {series: 'everturn_broker_connected{job="everturn",instance="a"}', values: 1+0x20 0 1+0x38}
      - &partitions {series: 'everturn_partitions{job="everturn",domain="agent",instance="a"}', values: 64+0x60}
      - {series: 'everturn_partitions_owned{job="everturn",domain="agent",instance="a"}', values: 32+0x21 64+0x38}
      - {series: 'everturn_partitions_owned{job="everturn",domain="agent",instance="b"}', values: 32+0x20 stale}
      - {series: 'everturn_takeovers_total{job="everturn",domain="agent"}', values: 0+0x21 32+0x38}
      - {series: 'everturn_fenced_writes_total{job="everturn",domain="agent"}', values: 0+0x21 9+0x38}
      - {series: 'everturn_uncertain_outcomes_total{job="everturn",domain="tools"}', values: 0+0x60}
      - {series: 'everturn_webhooks_parked_total{job="everturn",instance="a"}', values: 0+0x60}
      - {series: 'everturn_attempts_queued{job="everturn",domain="agent"}', values: 0+0x20 50+0x5 0+0x33}
      - {series: 'everturn_feed_lag_seconds{job="everturn",domain="agent"}', values: 0+0x20 60 60 0+0x37}
      - {series: 'everturn_oldest_open_obligation_age_seconds{job="everturn",domain="tools"}', values: 9000+60x60}
      - {series: 'everturn_storage_used_ratio{job="everturn",log="journal_0"}', values: 0.7+0x60}
      - {series: 'everturn_append_duration_seconds_bucket{job="everturn",le="0.1"}', values: 0+100x60}
      - {series: 'everturn_append_duration_seconds_bucket{job="everturn",le="+Inf"}', values: 0+100x60}
      - {series: 'everturn_model_time_to_first_token_seconds_bucket{job="everturn",le="5"}', values: 0+10x60}
      - {series: 'everturn_model_time_to_first_token_seconds_bucket{job="everturn",le="+Inf"}', values: 0+10x60}
      - {series: 'everturn_stopped_streams{job="another",domain="agent"}', values: 5+0x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

  - name: a fleet that answers no scrape is down
    interval: 1m
    input_series:
      - {series: 'up{job="everturn",instance="a"}', values: 0+0x60}
    promql_expr_test:
      - expr: &firing count by (alertname, domain, instance, log, project, name, provider) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="EverturnDown"}', value: 1}
          - {labels: '{alertname="EverturnGatewayDown"}', value: 1}

  - name: workers that are well do not hide the loss of every gateway
    interval: 1m
    input_series:
      - *up
      - {series: 'everturn_http_requests_total{job="everturn",status="2xx"}', values: 0 1 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="EverturnGatewayDown"}', value: 1}

  - name: failing requests are reported, and so is a failing provider beside a busier one that works
    interval: 1m
    input_series:
      - *up
      - *gateway
      - {series: 'everturn_http_requests_total{job="everturn",status="5xx"}', values: 0+20x60}
      - {series: 'everturn_model_calls_total{job="everturn",provider="openai",outcome="succeeded"}', values: 0+900x60}
      - {series: 'everturn_model_calls_total{job="everturn",provider="anthropic",outcome="failed"}', values: 0+1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="EverturnRequestsFailing"}', value: 1}
          - {labels: '{alertname="EverturnModelCallsFailing",provider="anthropic"}', value: 1}

  - name: whatever loses or hides data is reported
    interval: 1m
    input_series:
      - *up
      - *gateway
      - {series: 'everturn_journal_damaged{job="everturn",instance="a"}', values: 1+0x60}
      - {series: 'everturn_journal_damaged{job="everturn",instance="b"}', values: 0+0x60}
      - {series: 'everturn_log_replicas_missing{job="everturn",log="journal_0"}', values: 1+0x60}
      - {series: 'everturn_unreadable_sealed_values{job="everturn"}', values: 4+0x60}
      - {series: 'everturn_tokens_held{job="everturn"}', values: 1+0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="EverturnJournalDamaged"}', value: 1}
          - {labels: '{alertname="EverturnBrokerDown"}', value: 1}
          - {labels: '{alertname="EverturnSecretsUnreadable"}', value: 1}
          - {labels: '{alertname="EverturnTokensHeld"}', value: 1}

  - name: a daily backup is quiet until one is missed
    interval: 1m
    input_series:
      - {series: 'up{job="everturn"}', values: 1+0x3100}
      - {series: 'everturn_http_requests_total{job="everturn",status="2xx"}', values: 0+0x3100}
      - {series: 'everturn_last_backup_timestamp_seconds{job="everturn"}', values: 1+0x1439 86400+0x1660}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[50h])', eval_time: 50h, exp_samples: []}
      - expr: *firing
        eval_time: 51h
        exp_samples:
          - {labels: '{alertname="EverturnBackupOld"}', value: 1}

  - name: exports of erasures are quiet until they keep failing
    interval: 1m
    input_series:
      - {series: 'up{job="everturn"}', values: 1+0x100}
      - {series: 'everturn_http_requests_total{job="everturn",status="2xx"}', values: 0+0x100}
      - {series: 'kube_cronjob_status_last_schedule_time{cronjob="everturn-erasures"}', values: 0+60x100}
      - {series: 'kube_cronjob_status_last_successful_time{cronjob="everturn-erasures"}', values: 5+0x19 1205+60x30 3005+0x49}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[80m])', eval_time: 80m, exp_samples: []}
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="EverturnErasuresNotExported"}', value: 1}

  - name: a lost broker, a lost domain and unowned partitions are each named
    interval: 1m
    input_series:
      - *up
      - *gateway
      - *partitions
      - {series: 'everturn_broker_connected{job="everturn",instance="a"}', values: 0+0x60}
      - {series: 'everturn_partitions_owned{job="everturn",domain="agent",instance="a"}', values: 60+0x60}
      - {series: 'everturn_partitions_owned{job="everturn",domain="tools",instance="b"}', values: 64 64 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="EverturnBrokerUnreachable",instance="a"}', value: 1}
          - {labels: '{alertname="EverturnDomainHasNoWorker",domain="tools"}', value: 1}
          - {labels: '{alertname="EverturnPartitionsUnowned",domain="agent"}', value: 1}
    alert_rule_test:
      - alertname: EverturnPartitionsUnowned
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, domain: agent}
            exp_annotations:
              summary: 4 partitions of agent have no owner.
              action: Run `everturn fleet`. Look for workers in standby, or a broker without a quorum.

  - name: work that keeps waiting is reported by its domain
    interval: 1m
    input_series:
      - *up
      - *gateway
      - {series: 'everturn_feed_lag_seconds{job="everturn",domain="tools"}', values: 31+0x60}
      - {series: 'everturn_attempts_queued{job="everturn",domain="agent"}', values: 1+0x60}
      - {series: 'everturn_oldest_open_obligation_age_seconds{job="everturn",domain="agent"}', values: 1500+60x60}
      - {series: 'everturn_stopped_streams{job="everturn",domain="projects"}', values: 1+0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="EverturnFeedLagging",domain="tools"}', value: 1}
          - {labels: '{alertname="EverturnAttemptsQueued",domain="agent"}', value: 1}
          - {labels: '{alertname="EverturnModelCallOverdue",domain="agent"}', value: 1}
          - {labels: '{alertname="EverturnStreamsStopped",domain="projects"}', value: 1}

  - name: one uncertain outcome is reported for a while, even from a worker that was never scraped before it
    interval: 1m
    input_series:
      - *up
      - *gateway
      - {series: 'everturn_uncertain_outcomes_total{job="everturn",domain="tools"}', values: 0+0x19 1+0x40}
      - {series: 'everturn_uncertain_outcomes_total{job="everturn",domain="email"}', values: _x20 1+0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="EverturnOutcomeUncertain",domain="tools"}', value: 1}
          - {labels: '{alertname="EverturnOutcomeUncertain",domain="email"}', value: 1}
      - {expr: *firing, eval_time: 40m, exp_samples: []}

  - name: a parked webhook is reported for a while, even by a worker that was never scraped before it
    interval: 1m
    input_series:
      - *up
      - *gateway
      - {series: 'everturn_webhooks_parked_total{job="everturn",instance="a"}', values: 0+0x19 1+0x40}
      - {series: 'everturn_webhooks_parked_total{job="everturn",instance="b"}', values: _x50 1+0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="EverturnWebhookParked"}', value: 1}
      - {expr: *firing, eval_time: 45m, exp_samples: []}
      - expr: *firing
        eval_time: 51m
        exp_samples:
          - {labels: '{alertname="EverturnWebhookParked"}', value: 1}

  - name: leases that are lost again and again are reported
    interval: 1m
    input_series:
      - *up
      - *gateway
      - {series: 'everturn_takeovers_total{job="everturn",domain="agent"}', values: 0+1x60}
      - {series: 'everturn_fenced_writes_total{job="everturn",domain="agent"}', values: 0+1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="EverturnFrequentTakeovers",domain="agent"}', value: 1}
          - {labels: '{alertname="EverturnWritesFenced",domain="agent"}', value: 1}

  - name: work that keeps waiting for a user's worker is reported, and a burst is not
    interval: 1m
    input_series:
      - *up
      - *gateway
      - {series: 'everturn_unclaimed_work{job="everturn",project="shop",name="billing",instance="a"}', values: 2+0x60}
      - {series: 'everturn_unclaimed_work{job="everturn",project="shop",name="billing",instance="b"}', values: 0+0x60}
      - {series: 'everturn_unclaimed_work{job="everturn",project="shop",name="support",instance="a"}', values: 0+0x14 500+0x8 0+0x36}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="EverturnWorkUnclaimed",project="shop",name="billing"}', value: 1}

  - name: search is reported only once no replica has been able to answer for long
    interval: 1m
    input_series:
      - *up
      - *gateway
      - {series: 'everturn_search_ready{job="everturn",instance="a"}', values: 0+0x60}
      - {series: 'everturn_search_ready{job="everturn",instance="b"}', values: 1+0x19 0+0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="EverturnSearchUnavailable"}', value: 1}

  - name: slow appends and a slow model are reported
    interval: 1m
    input_series:
      - *up
      - *gateway
      - {series: 'everturn_append_duration_seconds_bucket{job="everturn",le="0.5"}', values: 0+95x60}
      - {series: 'everturn_append_duration_seconds_bucket{job="everturn",le="1"}', values: 0+100x60}
      - {series: 'everturn_append_duration_seconds_bucket{job="everturn",le="+Inf"}', values: 0+100x60}
      - {series: 'everturn_model_time_to_first_token_seconds_bucket{job="everturn",le="20"}', values: 0+5x60}
      - {series: 'everturn_model_time_to_first_token_seconds_bucket{job="everturn",le="60"}', values: 0+10x60}
      - {series: 'everturn_model_time_to_first_token_seconds_bucket{job="everturn",le="+Inf"}', values: 0+10x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="EverturnAppendsSlow"}', value: 1}
          - {labels: '{alertname="EverturnModelSlow"}', value: 1}

  - name: storage warns early, and pages before new work is refused
    interval: 1m
    input_series:
      - *up
      - *gateway
      - {series: 'everturn_storage_used_ratio{job="everturn",log="journal_0"}', values: 0.8+0x19 0.89+0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="EverturnStorageFilling",log="journal_0"}', value: 1}
      - expr: *firing
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="EverturnStorageFilling",log="journal_0"}', value: 1}
          - {labels: '{alertname="EverturnStorageFull",log="journal_0"}', value: 1}
