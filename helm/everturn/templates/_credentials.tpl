{{/* The names that the chart generates, and that must therefore exist. */}}
{{- define "everturn.generated" -}}
EVERTURN_TOKEN EVERTURN_SECRET_KEY{{ if .Values.nats.enabled }} EVERTURN_NATS_TOKEN NATS_ROUTE_PASSWORD{{ end }}
{{- end }}

{{- define "everturn.secretName" -}}
{{ .Values.credentials.existingSecret | default (include "everturn.name" (list . "credentials")) }}
{{- end }}

{{/* The names that every domain needs to reach the broker. */}}
{{- define "everturn.brokerCredentials" -}}
EVERTURN_NATS_TOKEN{{ if not (or .Values.nats.enabled .Values.externalNats.url) }} EVERTURN_NATS_URL{{ end }}
{{- end }}

{{/* One entry of a container's `env`. Takes (list $ NAME). */}}
{{- define "everturn.credential" -}}
{{- $ := first . -}}
{{- $name := last . -}}
{{- $required := printf "%s EVERTURN_NATS_URL" (include "everturn.generated" $) | splitList " " -}}
- name: {{ $name }}
  valueFrom:
    secretKeyRef:
      {{- with get $.Values.credentials.from $name }}
      name: {{ quote .name }}
      key: {{ .key | default $name | quote }}
      {{- else }}
      name: {{ include "everturn.secretName" $ | quote }}
      key: {{ $name }}
      optional: {{ not (has $name $required) }}
      {{- end }}
{{- end }}

{{/* Restarts only the pods whose own credentials changed. Takes (list $ NAMES). */}}
{{- define "everturn.credentialsChecksum" -}}
{{- $given := dict -}}
{{- range $name, $value := (first .).Values.credentials.values -}}
{{- if has $name (last $) }}{{ $_ := set $given $name $value }}{{ end -}}
{{- end -}}
checksum/credentials: {{ toJson $given | sha256sum | quote }}
{{- end }}
