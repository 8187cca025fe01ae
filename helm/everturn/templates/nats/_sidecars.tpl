{{- define "everturn.natsMetricsPort" }}7777{{ end }}

{{/* The containers that the chart itself runs beside a broker. */}}
{{- define "everturn.natsCompanions" -}}
{{- $nats := .Values.nats -}}
{{- if include "everturn.natsReloads" . }}
# A broker reads its certificate again only on SIGHUP, so without this it would go on with one that has expired.
- name: reloader
  {{- include "everturn.image" (list . $nats.tls.reloader.image) | nindent 2 }}
  args: [-pid, /run/nats/nats.pid, -config, /etc/nats-tls/tls.crt, -config, /etc/nats-tls/tls.key, -config, /etc/nats-tls/ca.crt]
  {{- dict "resources" $nats.tls.reloader.resources "securityContext" $nats.securityContext | toYaml | nindent 2 }}
  volumeMounts:
    - {name: run, mountPath: /run/nats, readOnly: true}
    - {name: tls, mountPath: /etc/nats-tls, readOnly: true}
{{- end }}
{{- if $nats.metrics.enabled }}
- name: metrics
  {{- include "everturn.image" (list . $nats.metrics.image) | nindent 2 }}
  # Consumers come and go with the workers, so their series are left out.
  args:
    - -port={{ include "everturn.natsMetricsPort" . }}
    - -prefix=nats
    - -use_internal_server_name
    - -varz
    - -routez
    - -healthz
    - -jsz=streams
    - http://localhost:8222
  {{- dict "resources" $nats.metrics.resources "securityContext" $nats.securityContext | toYaml | nindent 2 }}
  ports:
    - {name: metrics, containerPort: {{ include "everturn.natsMetricsPort" . }}}
{{- end }}
{{- end }}

{{- define "everturn.natsReloads" -}}
{{ if and .Values.nats.tls.enabled .Values.nats.tls.reloader.enabled }}true{{ end }}
{{- end }}
