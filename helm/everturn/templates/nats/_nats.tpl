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

{{/* Go collects garbage harder as it nears this. The rest of the limit is for what Go does not count. Takes the limit. */}}
{{- define "everturn.goMemoryLimit" -}}
{{- $limit := kindIs "string" . | ternary . (toJson .) -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $number := regexFind "^[0-9.]+" $limit -}}
{{- $unit := get $units (trimPrefix $number $limit) | required "write nats.resources.limits.memory as a number and a unit, such as 2Gi" -}}
{{- divf (mulf $number $unit 0.85) 1048576 | int }}MiB
{{- end }}

{{/* The brokers' affinity, as JSON. Two that share a node would fail together, and with them the majority. */}}
{{- define "everturn.natsAffinity" -}}
{{- $affinity := deepCopy .Values.nats.affinity -}}
{{- if not .Values.nats.shareNodes -}}
  {{- $field := "requiredDuringSchedulingIgnoredDuringExecution" -}}
  {{- $brokers := dict "matchLabels" (include "everturn.selector" (list . "nats") | fromYaml) -}}
  {{- $apart := $affinity.podAntiAffinity | default dict -}}
  {{- $terms := append (get $apart $field | default list) (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $brokers) -}}
  {{- $_ := set $affinity "podAntiAffinity" (set $apart $field $terms) -}}
{{- end -}}
{{- toJson $affinity -}}
{{- end }}

{{- define "everturn.natsCertificate" -}}
cert_file: "/etc/nats-tls/tls.crt"
key_file: "/etc/nats-tls/tls.key"
timeout: 10
{{- end }}

{{- define "everturn.natsConfig" -}}
{{- $ := first . -}}
{{- $index := last . -}}
{{- $nats := $.Values.nats -}}
{{- $address := $.Values.listenAddress -}}
server_name: "{{ include "everturn.natsNode" . }}"
listen: "{{ $address }}:4222"
http: "{{ $address }}:8222"
lame_duck_grace_period: "1s"
lame_duck_duration: "30s"
pid_file: "/run/nats/nats.pid"
{{- if $nats.tls.enabled }}

tls {
  {{- include "everturn.natsCertificate" $ | nindent 2 }}
}
{{- end }}
{{- if $nats.systemAccount.enabled }}

# A broker with accounts takes no token, so that becomes a user's password. The journal stays in the global account.
authorization { users: [{user: "everturn", password: $QUOTED_TOKEN}], timeout: 10 }
accounts {
  # A cluster keeps its list of streams under this name. Under any other, it would forget the journal.
  "$SYS" { users: [{user: "system", password: $QUOTED_SYSTEM_PASSWORD}] }
}
{{- else }}

authorization { token: $QUOTED_TOKEN, timeout: 10 }
{{- end }}

jetstream {
  store_dir: "/data"
  # By default it syncs every two minutes, and a power cut loses acknowledged writes.
  sync_interval: always
  max_file_store: {{ include "everturn.natsStoreMiB" $ }}MiB
  max_memory_store: 512MiB
  {{- with $nats.extraJetStreamConfig }}
  {{- trim . | nindent 2 }}
  {{- end }}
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
  {{- if $nats.tls.enabled }}
  # Each end of a route verifies the other.
  tls {
    {{- include "everturn.natsCertificate" $ | nindent 4 }}
    ca_file: "/etc/nats-tls/ca.crt"
  }
  {{- end }}
  routes: [
    {{- range without (until (int $.Values.nats.replicas)) $index }}
    $ROUTE_{{ . }}
    {{- end }}
  ]
}
{{- end }}
{{- with $nats.extraConfig }}

{{ trim . }}
{{- end }}
{{- end }}

{{- define "everturn.natsConfigs" -}}
{{- range until (int .Values.nats.replicas) }}
{{ include "everturn.natsNode" (list $ .) }}.conf: |
  {{- include "everturn.natsConfig" (list $ .) | nindent 2 }}
{{- end }}
{{- end }}
