{{/* One broker's pod, and its own Service. These take (list $ INDEX). */}}
{{- define "everturn.natsNode" -}}
{{ include "everturn.name" (list (first .) "nats") }}-{{ last . }}
{{- end }}

{{/* What JetStream may reserve. The rest of the volume is for Raft's logs and for compaction. */}}
{{- define "everturn.natsStoreMiB" -}}
{{- $size := .Values.nats.storage.size -}}
{{- $unit := get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (regexFind "[A-Za-z]+" $size) -}}
{{- div (mul (regexFind "[0-9]+" $size | atoi) $unit 80) 100 -}}
{{- end }}

{{- define "everturn.natsConfig" -}}
{{- $ := first . -}}
{{- $index := last . -}}
{{- $address := $.Values.listenAddress -}}
server_name: "{{ include "everturn.natsNode" . }}"
listen: "{{ $address }}:4222"
http: "{{ $address }}:8222"
authorization { token: $QUOTED_TOKEN, timeout: 10 }
lame_duck_grace_period: "1s"
lame_duck_duration: "30s"

jetstream {
  store_dir: "/data"
  # By default it syncs every two minutes, and a power cut loses acknowledged writes.
  sync_interval: always
  max_file_store: {{ include "everturn.natsStoreMiB" $ }}MiB
  max_memory_store: 512MiB
}
{{- if gt (int $.Values.nats.replicas) 1 }}

cluster {
  name: "{{ include "everturn.fullname" $ }}"
  listen: "{{ $address }}:6222"
  authorization { user: "route", password: $QUOTED_ROUTE_PASSWORD, timeout: 10 }
  # Neither clients nor peers may learn a pod's address, which dies with the pod.
  no_advertise: true
  advertise: "{{ include "everturn.natsNode" . }}:6222"
  # A peer that vanished closes no connection. By default its routes linger for over a minute.
  ping_interval: "1s"
  ping_max: 3
  routes: [
    {{- range without (until (int $.Values.nats.replicas)) $index }}
    $ROUTE_{{ . }}
    {{- end }}
  ]
}
{{- end }}
{{- end }}

{{- define "everturn.natsConfigs" -}}
{{- range until (int .Values.nats.replicas) }}
{{ include "everturn.natsNode" (list $ .) }}.conf: |
  {{- include "everturn.natsConfig" (list $ .) | nindent 2 }}
{{- end }}
{{- end }}
