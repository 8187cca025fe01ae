{{/* Every domain by name, over the defaults, as JSON. */}}
{{- define "everturn.allDomains" -}}
{{- $domains := dict -}}
{{- range $name, $own := omit .Values "nats" "global" -}}
  {{- if and (kindIs "map" $own) (hasKey $own "image") -}}
    {{- $_ := set $domains $name (mergeOverwrite (deepCopy $.Values.defaults) (deepCopy $own)) -}}
  {{- end -}}
{{- end -}}
{{- toJson $domains -}}
{{- end }}

{{/* Those that are switched on. */}}
{{- define "everturn.domains" -}}
{{- $domains := dict -}}
{{- range $name, $domain := include "everturn.allDomains" . | fromJson -}}
  {{- if $domain.enabled }}{{ $_ := set $domains $name $domain }}{{ end -}}
{{- end -}}
{{- toJson $domains -}}
{{- end }}

{{- define "everturn.opsPort" }}9464{{ end }}

{{/* A domain's plain variables, its own last, as JSON. Takes (list $ DOMAIN). */}}
{{- define "everturn.settings" -}}
{{- $ := first . -}}
{{- $domain := last . -}}
{{- $journal := $.Values.journal -}}
{{- $env := dict
  "EVERTURN_OPS_LISTEN" (printf "%s:%s" $.Values.listenAddress (include "everturn.opsPort" $))
  "EVERTURN_LOG_FORMAT" "json"
  "EVERTURN_DRAIN_SECONDS" $domain.drainSeconds
  "EVERTURN_URL" (include "everturn.publicUrl" $)
  "EVERTURN_NAMESPACE" $journal.namespace
  "EVERTURN_PARTITIONS" $journal.partitions
  "EVERTURN_SHARDS" $journal.shards
  "EVERTURN_STORAGE_MIB" $journal.storageMiB
  "OTEL_RESOURCE_ATTRIBUTES" (printf "k8s.namespace.name=%s,k8s.pod.name=$(POD_NAME)" $.Release.Namespace) -}}
{{- with $domain.service -}}
  {{- $_ := set $env "EVERTURN_LISTEN" (printf "%s:%d" $.Values.listenAddress (int .port)) -}}
{{- end -}}
{{- if $.Values.nats.enabled -}}
  {{- $urls := list -}}
  {{- range until (int $.Values.nats.replicas) -}}
    {{- $urls = append $urls (printf "nats://%s:4222" (include "everturn.natsNode" (list $ .))) -}}
  {{- end -}}
  {{- $_ := set $env "EVERTURN_NATS_URL" (join "," $urls) -}}
  {{- $_ := set $env "EVERTURN_REPLICAS" $.Values.nats.replicas -}}
{{- else -}}
  {{- with $.Values.externalNats.url }}{{ $_ := set $env "EVERTURN_NATS_URL" . }}{{ end -}}
  {{- range $use, $key := omit $.Values.externalNats.files "secretName" -}}
    {{- if $key }}{{ $_ := set $env (printf "EVERTURN_NATS_%s" (upper $use)) (printf "/etc/everturn/nats/%s" $key) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- range $name, $value := $domain.env }}{{ $_ := set $env $name $value }}{{ end -}}
{{- toJson $env -}}
{{- end }}
