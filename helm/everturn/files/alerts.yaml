# Prometheus loads this file as it is. The chart narrows each job matcher to its own release.
groups:
  - name: everturn
    rules:
      - alert: EverturnDown
        expr: absent(up{job="everturn"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Everturn process answers Prometheus.
          action: Check that the pods run, and that Prometheus may reach their ops port.

      # Only gateways count requests, and they do so from their start.
      - alert: EverturnGatewayDown
        expr: absent(everturn_http_requests_total{job="everturn"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway is serving, so no message or webhook comes in.
          action: Read the gateway pods' events and last logs.

      - alert: EverturnRequestsFailing
        expr: >-
          (sum(increase(everturn_http_requests_total{job="everturn",status="5xx"}[5m])) >= 3)
          / sum(increase(everturn_http_requests_total{job="everturn"}[5m])) > 0.1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a status of 500 or more."
          action: Run `everturn doctor`, and read the gateways' logs. Most often the brokers have no quorum.

      - alert: EverturnModelCallsFailing
        expr: >-
          (sum by (provider) (increase(everturn_model_calls_total{job="everturn",outcome="failed"}[5m])) >= 3)
          / sum by (provider) (increase(everturn_model_calls_total{job="everturn"}[5m])) > 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the model calls to {{ $labels.provider }} fail."
          action: The agent's log has the provider's status. Mend the key or the quota, or give the agents fallback models.

      - alert: EverturnJournalDamaged
        expr: max(everturn_journal_damaged{job="everturn"}) > 0
        labels: {severity: critical}
        annotations:
          summary: The brokers have lost data, and the services have stopped working.
          action: Run `everturn doctor` to see what is lost, and follow the runbook. Restarting does not help.

      - alert: EverturnBrokerDown
        expr: max(everturn_log_replicas_missing{job="everturn"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A broker is down or behind, so the journal has fewer copies than it should.
          action: Start that broker again, and leave the others running until `everturn doctor` shows every replica.

      - alert: EverturnSecretsUnreadable
        expr: max(everturn_unreadable_sealed_values{job="everturn"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} secrets are sealed under a key that the services lack."
          action: Run `everturn doctor` and `everturn keys`, and give the services the key that they lack.

      - alert: EverturnTokensHeld
        expr: max(everturn_tokens_held{job="everturn"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The installation was restored, and the tokens from before are still refused.
          action: Repeat the erasures and revocations since the backup, and then run `everturn tokens resume`.

      # A daily backup may be two hours late. The time is 0 until there has been one.
      - alert: EverturnBackupOld
        expr: time() - max(everturn_last_backup_timestamp_seconds{job="everturn"}) > 93600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: There is no recent backup.
          action: Read the log of the last backup job, mend the cause, and run one now.

      # These series come from kube-state-metrics. A run is stopped after 15 minutes, so a slow one does not fire this.
      - alert: EverturnErasuresNotExported
        expr: >-
          kube_cronjob_status_last_schedule_time{cronjob="everturn-erasures"}
          unless kube_cronjob_status_last_successful_time{cronjob="everturn-erasures"}
          >= kube_cronjob_status_last_schedule_time{cronjob="everturn-erasures"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The record of erasures is not exported, so a restore would bring back what was erased since.
          action: Read the log of the last job of {{ $labels.cronjob }}, and mend the cause. The next run catches up.

      - alert: EverturnBrokerUnreachable
        expr: min by (instance) (everturn_broker_connected{job="everturn"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the broker."
          action: Check the brokers, their volumes and the credentials. Restarting Everturn does not help.

      - alert: EverturnDomainHasNoWorker
        expr: >-
          count by (domain) (max_over_time(everturn_partitions_owned{job="everturn"}[6h]))
          unless count by (domain) (everturn_partitions_owned{job="everturn"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker of {{ $labels.domain }} is running, so its work waits."
          action: Read its pods' events and last logs. If you switched it off, this ends in six hours.

      - alert: EverturnPartitionsUnowned
        expr: >-
          scalar(max(everturn_partitions{job="everturn"}))
          - sum by (domain) (everturn_partitions_owned{job="everturn"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.domain }} have no owner."
          action: Run `everturn fleet`. Look for workers in standby, or a broker without a quorum.

      - alert: EverturnFeedLagging
        expr: max by (domain) (everturn_feed_lag_seconds{job="everturn"}) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.domain }} is {{ $value | humanizeDuration }} behind the journal."
          action: Give it more replicas or CPU. If every domain lags, look at the brokers' disks.

      - alert: EverturnAttemptsQueued
        expr: sum by (domain) (everturn_attempts_queued{job="everturn"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} attempts of {{ $labels.domain }} wait for capacity."
          action: Add a replica, or raise EVERTURN_MAX_ATTEMPTS or the provider's limit.

      # Other domains wait for people, jobs and timers, for days if need be.
      - alert: EverturnModelCallOverdue
        expr: max by (domain) (everturn_oldest_open_obligation_age_seconds{job="everturn",domain="agent"}) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent has owed an outcome for {{ $value | humanizeDuration }}."
          action: Run `everturn fleet` to find the stream and what it waits for, then mend or cancel its turn.

      - alert: EverturnStreamsStopped
        expr: sum by (domain) (everturn_stopped_streams{job="everturn"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} streams of {{ $labels.domain }} have stopped."
          action: Run `everturn fleet` for the cause. Deploy a fix, finish the upgrade, or append `stream/resumed`.

      # A worker that takes over as it starts has counted one before its first scrape, which `increase` misses.
      - alert: EverturnOutcomeUncertain
        expr: >-
          sum by (domain) (
            increase(everturn_uncertain_outcomes_total{job="everturn"}[15m]) > 0
            or (everturn_uncertain_outcomes_total{job="everturn"} > 0
                unless everturn_uncertain_outcomes_total{job="everturn"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Nobody knows whether an effect of {{ $labels.domain }} happened."
          action: Ask the receiver, by the call's idempotency key, and record what really happened.

      - alert: EverturnWebhookParked
        expr: >-
          sum(
            increase(everturn_webhooks_parked_total{job="everturn"}[15m]) > 0
            or (everturn_webhooks_parked_total{job="everturn"} > 0
                unless everturn_webhooks_parked_total{job="everturn"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: A webhook was parked, and gets nothing until it is resumed.
          action: Run `everturn webhooks list` for the cause, mend the receiver, and run `everturn webhooks resume`.

      - alert: EverturnWorkUnclaimed
        expr: sum by (project, name) (everturn_unclaimed_work{job="everturn"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Work for {{ $labels.name }} in the project {{ $labels.project }} keeps waiting for a user's worker."
          action: Run `everturn doctor`, which says whether no worker serves it or all are busy. Then start one, or more.

      # With OpenSearch only one replica answers, so one is enough.
      - alert: EverturnSearchUnavailable
        expr: max(everturn_search_ready{job="everturn"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No replica of search can answer, so searches fail and filtered lists are slow.
          action: If everturn_search_passages_total rises, the index is being built. If not, the log of everturn-search says why.

      - alert: EverturnFrequentTakeovers
        expr: >-
          sum by (domain) (changes(everturn_takeovers_total{job="everturn"}[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.domain }} keep losing their leases."
          action: Look for kills for want of memory, CPU throttling, and a slow link to the broker.

      - alert: EverturnWritesFenced
        expr: sum by (domain) (increase(everturn_fenced_writes_total{job="everturn"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Former owners in {{ $labels.domain }} keep trying to write."
          action: Their writes are refused, so nothing is damaged. Find the worker that stalls, and give it CPU.

      - alert: EverturnAppendsSlow
        expr: >-
          histogram_quantile(0.99, sum by (le) (rate(everturn_append_duration_seconds_bucket{job="everturn"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One append in a hundred takes over {{ $value | humanizeDuration }}."
          action: Every append waits for a sync. Check the brokers' disks, and that all brokers are up.

      - alert: EverturnModelSlow
        expr: >-
          histogram_quantile(0.9,
            sum by (le) (rate(everturn_model_time_to_first_token_seconds_bucket{job="everturn"}[10m]))) > 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One model call in ten is silent for over {{ $value | humanizeDuration }}."
          action: Check the provider's status, and give the agents fallback models.

      - alert: EverturnStorageFilling
        expr: max by (log) (everturn_storage_used_ratio{job="everturn"}) > 0.75
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.log }} is {{ $value | humanizePercentage }} full."
          action: Raise EVERTURN_STORAGE_MIB (the chart's journal.storageMiB), or remove streams.

      - alert: EverturnStorageFull
        expr: max by (log) (everturn_storage_used_ratio{job="everturn"}) > 0.88
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.log }} is {{ $value | humanizePercentage }} full, and at 90% new work is refused."
          action: Raise EVERTURN_STORAGE_MIB (the chart's journal.storageMiB) now, and the volumes if need be.
