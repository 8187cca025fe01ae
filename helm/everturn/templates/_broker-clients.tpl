{{/* What the domains and the Jobs share, as clients of the broker. */}}

{{/* The Secret of files for the connection, and the key in it for each use, as JSON. */}}
{{- define "everturn.brokerFiles" -}}
{{- if not .Values.nats.enabled -}}
{{ toJson .Values.externalNats.files }}
{{- else if .Values.nats.tls.enabled -}}
{{ dict "secretName" .Values.nats.tls.secretName "ca" "ca.crt" | toJson }}
{{- else -}}
{}
{{- end -}}
{{- end }}

{{/* The plain variables that name the broker and the journal, as JSON. */}}
{{- define "everturn.brokerSettings" -}}
{{- $journal := .Values.journal -}}
{{- $env := dict
  "EVERTURN_NAMESPACE" $journal.namespace
  "EVERTURN_PARTITIONS" $journal.partitions
  "EVERTURN_SHARDS" $journal.shards
  "EVERTURN_STORAGE_MIB" $journal.storageMiB -}}
{{- if .Values.nats.enabled -}}
  {{- $urls := list -}}
  {{- $scheme := ternary "tls" "nats" .Values.nats.tls.enabled -}}
  {{- $user := ternary "everturn:$(EVERTURN_NATS_TOKEN)@" "" .Values.nats.systemAccount.enabled -}}
  {{- range until (int .Values.nats.replicas) -}}
    {{- $urls = append $urls (printf "%s://%s%s:4222" $scheme $user (include "everturn.natsNode" (list $ .))) -}}
  {{- end -}}
  {{- $_ := set $env "EVERTURN_NATS_URL" (join "," $urls) -}}
  {{- $_ := set $env "EVERTURN_REPLICAS" .Values.nats.replicas -}}
{{- else -}}
  {{- with .Values.externalNats.url }}{{ $_ := set $env "EVERTURN_NATS_URL" . }}{{ end -}}
{{- end -}}
{{- range $use, $key := omit (include "everturn.brokerFiles" . | fromJson) "secretName" -}}
  {{- if $key }}{{ $_ := set $env (printf "EVERTURN_NATS_%s" (upper $use)) (printf "/etc/everturn/nats/%s" $key) }}{{ end -}}
{{- end -}}
{{- toJson $env -}}
{{- end }}

{{/* A container, but for its name and its ports. Takes (list $ SETTINGS CREDENTIALS VARIABLES). */}}
{{- define "everturn.brokerClient" -}}
{{- $ := first . -}}
{{- $settings := index . 1 -}}
{{- $variables := last . -}}
{{- $credentials := list -}}
{{- range index . 2 }}{{ if not (hasKey $variables .) }}{{ $credentials = append $credentials . }}{{ end }}{{ end -}}
{{ include "everturn.image" (list $ $settings.image) }}
{{- range $field := list "args" "envFrom" "resources" "securityContext" }}
{{- with get $settings $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
env:
  - name: POD_NAME
    valueFrom:
      fieldRef: {fieldPath: metadata.name}
  {{- include "everturn.credentials" (list $ $credentials) | indent 2 }}
  {{- include "everturn.env" $variables | indent 2 }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if (include "everturn.brokerFiles" $ | fromJson).secretName }}
  - {name: nats-files, mountPath: /etc/everturn/nats, readOnly: true}
  {{- end }}
  {{- with $settings.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes (list $ SETTINGS). */}}
{{- define "everturn.brokerClientVolumes" -}}
{{- $ := first . -}}
- {name: tmp, emptyDir: {}}
{{- with (include "everturn.brokerFiles" $ | fromJson).secretName }}
- name: nats-files
  secret:
    secretName: {{ quote . }}
    {{- if $.Values.nats.enabled }}
    # With the brokers' private key, a client could pose as one of them.
    items: [{key: ca.crt, path: ca.crt}]
    {{- end }}
{{- end }}
{{- with (last .).volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The rules of a restricted egress. Takes (list $ COMPONENT EGRESS). */}}
{{- define "everturn.restrictedEgress" -}}
{{- $ := first . -}}
{{ include "everturn.dnsEgress" $ }}
{{- if $.Values.nats.enabled }}
- ports: [{port: 4222}]
  to:
    - podSelector:
        matchLabels:
          {{- include "everturn.selector" (list $ "nats") | nindent 10 }}
{{- else if not (last .).rules }}
  {{- fail (printf "%s could not reach the external broker: its egress is restricted, so add a rule for the broker to egress.rules" (index . 1)) }}
{{- end }}
{{- with (last .).rules }}
{{ toYaml . }}
{{- end }}
{{- end }}
