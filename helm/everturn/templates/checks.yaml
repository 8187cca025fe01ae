{{- /* What the schema cannot say. This file renders nothing. */}}
{{- $values := .Values }}
{{- $credentials := $values.credentials }}
{{- $given := keys $credentials.values $credentials.from }}

{{- $wanted := printf "EVERTURN_BACKUP_KEY %s %s" (include "everturn.natsCredentials" .) (include "everturn.brokerCredentials" .) | splitList " " }}
{{- range include "everturn.allDomains" . | fromJson }}
  {{- $wanted = concat $wanted .credentials }}
{{- end }}
{{- range $given }}
  {{- if not (or (has . $wanted) (regexMatch "^EVERTURN_SECRET_KEY_[0-9]+$" .)) }}
    {{- fail (printf "no domain reads the credential %s: add it to a domain's `credentials`" .) }}
  {{- else if and (hasKey $credentials.values .) (hasKey $credentials.from .) }}
    {{- fail (printf "%s is in both credentials.values and credentials.from" .) }}
  {{- end }}
{{- end }}
{{- if and $credentials.existingSecret $credentials.values }}
  {{- fail "credentials.values cannot be used with credentials.existingSecret: put them in that Secret" }}
{{- end }}
{{- if eq (int $credentials.sealingKeys.current) (int $credentials.sealingKeys.previous) }}
  {{- fail "credentials.sealingKeys.current and previous must differ" }}
{{- else if and $credentials.sealingKeys.previous (has "EVERTURN_SECRET_KEY_PREVIOUS" $given) }}
  {{- fail "give either credentials.sealingKeys.previous or the credential EVERTURN_SECRET_KEY_PREVIOUS" }}
{{- end }}

{{- /* A key may also come from a Secret of the user's, and the chart cannot see into those. */}}
{{- with (include "everturn.domains" . | fromJson).agent }}
  {{- $vendors := dict "openai" "OPENAI" "openai-responses" "OPENAI" "anthropic" "ANTHROPIC" "gemini" "GEMINI" }}
  {{- $vendor := get $vendors (.env.EVERTURN_MODEL | toString | splitList "/" | first) }}
  {{- $key := printf "%s_API_KEY" $vendor }}
  {{- $isGiven := and (has $key .credentials) (include "everturn.credentialSource" (list $ $key) | fromJson) }}
  {{- if and $vendor (not (or $isGiven .envFrom (get .env $key) (get .env (printf "%s_BASE_URL" $vendor)))) }}
    {{- fail (printf "the model %s needs the credential %s: give it in credentials.from or credentials.values" .env.EVERTURN_MODEL $key) }}
  {{- end }}
{{- end }}

{{- with (include "everturn.domains" . | fromJson).search }}
  {{- $isGiven := has "EVERTURN_OPENSEARCH_URL" $given }}
  {{- $hasUrl := or .opensearch.url $isGiven .env.EVERTURN_OPENSEARCH_URL }}
  {{- if and .opensearch.url $isGiven }}
    {{- fail "give either search.opensearch.url or the credential EVERTURN_OPENSEARCH_URL" }}
  {{- else if and .opensearch.index (not (or $hasUrl $credentials.existingSecret .envFrom)) }}
    {{- fail "search.opensearch.index needs search.opensearch.url or the credential EVERTURN_OPENSEARCH_URL" }}
  {{- else if ne (empty .embeddings.url) (empty .embeddings.model) }}
    {{- fail "search.embeddings needs both url and model, or neither" }}
  {{- else if and (or $hasUrl .embeddings.url) $values.networkPolicy.enabled .egress.restricted (not .egress.rules) }}
    {{- fail "search could not reach OpenSearch or its embeddings endpoint: its egress is restricted, so add a rule to search.egress.rules" }}
  {{- end }}
{{- end }}

{{- $backup := $values.backup }}
{{- $source := $values.restore.enabled | ternary ($values.restore.url | default $backup.url) "" }}
{{- if and $values.restore.enabled $values.upgrade.enabled }}
  {{- fail "restore.enabled and upgrade.enabled exclude each other; a restored journal needs no upgrade" }}
{{- else if and $values.restore.enabled (not $source) }}
  {{- fail "restore.enabled needs restore.url or backup.url" }}
{{- else if and $backup.enabled (not $backup.url) }}
  {{- fail "backup.enabled needs backup.url, such as s3://bucket/everturn" }}
{{- end }}
{{- $job := include "everturn.backupSettings" . | fromJson }}
{{- if not (regexMatch `^((s3|gs|az)://[^\s/]\S*|file:///\S+)?$` $backup.url) }}
  {{- fail "backup.url must be s3://BUCKET/FOLDER, gs://…, az://… or file:///FOLDER; for an S3 server of your own, use s3:// and put its https:// address in backup.env.AWS_ENDPOINT" }}
{{- else if hasKey $job.env "EVERTURN_BACKUP_KEY" }}
  {{- fail "EVERTURN_BACKUP_KEY in `env` would be readable in every Job's manifest: give it in credentials.from or credentials.values" }}
{{- end }}
{{- range list "schedule" "erasuresSchedule" }}
  {{- if not (regexMatch `^(@[a-z]+|\S+( +\S+){4})$` (get $backup .)) }}
    {{- fail (printf "backup.%s must be a CronJob's schedule: five fields such as \"0 3 * * *\", or a name such as @daily" .) }}
  {{- end }}
{{- end }}
{{- $volumes := dict }}
{{- range $job.volumes }}{{ $_ := set $volumes .name . }}{{ end }}
{{- range $backup.volumeMounts }}
  {{- if not (hasKey $volumes .name) }}
    {{- fail (printf "backup.volumeMounts names the volume %s, which backup.volumes lacks" .name) }}
  {{- end }}
{{- end }}
{{- range list (ternary $backup.url "" $backup.enabled) $source | compact }}
  {{- $hasKey := include "everturn.credentialSource" (list $ "EVERTURN_BACKUP_KEY") | fromJson }}
  {{- $isLocal := or (hasPrefix "/" .) (hasPrefix "file://" .) }}
  {{- $isMounted := false }}
  {{- $path := printf "%s/" (trimPrefix "file://" .) }}
  {{- $volume := dict }}
  {{- $longest := "" }}
  {{- range $job.volumeMounts }}
    {{- $folder := printf "%s/" (trimSuffix "/" .mountPath) }}
    {{- if and (hasPrefix $folder $path) (gt (len $folder) (len $longest)) }}
      {{- $isMounted = true }}
      {{- $longest = $folder }}
      {{- $volume = get $volumes .name | default dict }}
    {{- end }}
  {{- end }}
  {{- if and (contains "://" .) (not $hasKey) }}
    {{- fail "backups need the credential EVERTURN_BACKUP_KEY, which is never generated, because it must outlive this cluster: make one with `openssl rand -base64 32`, keep it elsewhere, and give it in credentials.from or credentials.values" }}
  {{- else if and $isLocal (not $isMounted) }}
    {{- fail (printf "%s is on no volume: mount one there with backup.volumes and backup.volumeMounts" .) }}
  {{- else if and $isLocal $backup.enabled (eq . $backup.url) (or (hasKey $volume "emptyDir") (le (len $volume) 1)) }}
    {{- fail (printf "%s is on an emptyDir, which is deleted with each Job's pod: use a volume that lasts" .) }}
  {{- else if and (not $isLocal) $values.networkPolicy.enabled $job.egress.restricted (not $job.egress.rules) }}
    {{- fail (printf "backups could not reach %s: egress is restricted, so add a rule for the store to backup.egress.rules" .) }}
  {{- end }}
{{- end }}

{{- if $values.nats.enabled }}
  {{- if and $values.nats.tls.enabled (not $values.nats.tls.secretName) }}
    {{- fail "nats.tls.enabled needs nats.tls.secretName" }}
  {{- end }}
  {{- if and $values.nats.systemAccount.enabled (regexMatch "[^A-Za-z0-9._~-]" (get $credentials.values "EVERTURN_NATS_TOKEN")) }}
    {{- fail "with nats.systemAccount, EVERTURN_NATS_TOKEN is part of a URL, and may have only letters, digits and ._~-" }}
  {{- end }}
  {{- /* In a broker's configuration, a second block of one name silently replaces the first. */}}
  {{- $own := concat (list "server_name" "listen" "http" "authorization" "pid_file" "jetstream" "cluster" "accounts" "system_account") (ternary (list "tls") list $values.nats.tls.enabled) }}
  {{- with regexFind (printf "(?mi)^(%s)\\b" (join "|" $own)) (trim $values.nats.extraConfig) }}
    {{- fail (printf "nats.extraConfig would replace the chart's own `%s`; settings for JetStream go in nats.extraJetStreamConfig" .) }}
  {{- end }}
  {{- with regexFind "(?mi)^(store_dir|sync_interval|sync|max_file_store)\\b" (trim $values.nats.extraJetStreamConfig) }}
    {{- fail (printf "nats.extraJetStreamConfig would replace the chart's own `%s`" .) }}
  {{- end }}
  {{- if $values.externalNats.url }}
    {{- fail "externalNats.url needs nats.enabled=false" }}
  {{- end }}
  {{- $room := include "everturn.natsStoreMiB" . | int }}
  {{- if gt (int $values.journal.storageMiB) $room }}
    {{- fail (printf "journal.storageMiB may be 80%% of nats.storage.size at most, which is %d" $room) }}
  {{- end }}
  {{- $running := lookup "v1" "ConfigMap" .Release.Namespace (include "everturn.name" (list . "nats")) | dig "data" dict | len }}
  {{- if and $running (not $values.restore.enabled) (ne $running (int $values.nats.replicas)) }}
    {{- fail (printf "nats.replicas must stay %d: the journal's copies move only by a restore" $running) }}
  {{- end }}
{{- else }}
  {{- if not (or $values.externalNats.url $credentials.existingSecret (has "EVERTURN_NATS_URL" $given)) }}
    {{- fail "with nats.enabled=false, set externalNats.url or the credential EVERTURN_NATS_URL" }}
  {{- end }}
  {{- $files := $values.externalNats.files }}
  {{- if and (or $files.creds $files.ca $files.cert $files.key) (not $files.secretName) }}
    {{- fail "externalNats.files needs a secretName" }}
  {{- else if ne (empty $files.cert) (empty $files.key) }}
    {{- fail "externalNats.files needs both cert and key, or neither" }}
  {{- end }}
{{- end }}

{{- if gt (int $values.journal.shards) (int $values.journal.partitions) }}
  {{- fail "journal.shards may not exceed journal.partitions" }}
{{- end }}
{{- if and $values.ingress.enabled (not (and $values.ingress.host $values.gateway.enabled)) }}
  {{- fail "ingress.enabled needs ingress.host and the gateway" }}
{{- end }}

{{- range $name, $domain := include "everturn.domains" . | fromJson }}
  {{- $scaling := $domain.autoscaling }}
  {{- $isFixed := eq $scaling.kind "none" }}
  {{- $most := $isFixed | ternary $domain.replicas ($scaling.maxReplicas | default $values.journal.partitions) | int }}
  {{- if and (ne $name "gateway") (gt $most (int $values.journal.partitions)) }}
    {{- fail (printf "%s may have no more replicas than journal.partitions" $name) }}
  {{- else if and (not $isFixed) (gt (int $scaling.minReplicas) $most) }}
    {{- fail (printf "%s.autoscaling.minReplicas is above its maxReplicas" $name) }}
  {{- else if and (eq $scaling.kind "keda") (eq $name "gateway") }}
    {{- fail "the gateway runs no attempts: set gateway.autoscaling.kind to hpa or none" }}
  {{- else if and (eq $scaling.kind "keda") (not $values.monitoring.prometheus.url) }}
    {{- fail (printf "%s.autoscaling.kind=keda needs monitoring.prometheus.url" $name) }}
  {{- end }}
{{- end }}

{{- $domains := include "everturn.domains" . | fromJson }}
{{- range $name, $worker := include "everturn.userWorkers" . | fromJson }}
  {{- $scaling := $worker.autoscaling }}
  {{- if not (and $domains.gateway $domains.workers) }}
    {{- fail (printf "userWorkers.%s needs the gateway and the domain `workers`" $name) }}
  {{- else if or (hasKey $domains (printf "user-%s" $name)) (hasKey $domains "user-workers") }}
    {{- fail (printf "userWorkers.%s cannot run beside a domain named user-%s or user-workers" $name $name) }}
  {{- else if eq $scaling.kind "none" }}
  {{- else if not (and $scaling.names $values.monitoring.prometheus.url) }}
    {{- fail (printf "userWorkers.%s.autoscaling.kind=keda needs autoscaling.names and monitoring.prometheus.url" $name) }}
  {{- else if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
    {{- fail (printf "userWorkers.%s.autoscaling.minReplicas is above its maxReplicas" $name) }}
  {{- end }}
{{- end }}
