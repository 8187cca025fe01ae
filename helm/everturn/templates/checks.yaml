{{- /* What the schema cannot say. This file renders nothing. */}}
{{- $values := .Values }}
{{- $credentials := $values.credentials }}
{{- $given := keys $credentials.values $credentials.from }}

{{- $wanted := list "EVERTURN_NATS_TOKEN" "NATS_ROUTE_PASSWORD" | concat (include "everturn.brokerCredentials" . | splitList " ") }}
{{- range include "everturn.allDomains" . | fromJson }}
  {{- $wanted = concat $wanted .credentials }}
{{- end }}
{{- range $given }}
  {{- if not (has . $wanted) }}
    {{- fail (printf "no domain reads the credential %s: add it to a domain's `credentials`" .) }}
  {{- else if and (hasKey $credentials.values .) (hasKey $credentials.from .) }}
    {{- fail (printf "%s is in both credentials.values and credentials.from" .) }}
  {{- end }}
{{- end }}
{{- if and $credentials.existingSecret $credentials.values }}
  {{- fail "credentials.values cannot be used with credentials.existingSecret: put them in that Secret" }}
{{- end }}

{{- if $values.nats.enabled }}
  {{- if $values.externalNats.url }}
    {{- fail "externalNats.url needs nats.enabled=false" }}
  {{- end }}
  {{- $room := include "everturn.natsStoreMiB" . | int }}
  {{- if gt (int $values.journal.storageMiB) $room }}
    {{- fail (printf "journal.storageMiB may be 80%% of nats.storage.size at most, which is %d" $room) }}
  {{- end }}
  {{- $running := lookup "v1" "ConfigMap" .Release.Namespace (include "everturn.name" (list . "nats")) | dig "data" dict | len }}
  {{- if and $running (ne $running (int $values.nats.replicas)) }}
    {{- fail (printf "nats.replicas must stay %d: the journal's copies do not move by themselves" $running) }}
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
