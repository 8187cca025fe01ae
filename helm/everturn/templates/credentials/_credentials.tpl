{{/*
The name under which a variable's credential is stored, or nothing if it has none. Only the sealing keys have
names of their own, so that a rotation adds a key and replaces none. Takes (list $ VARIABLE).
*/}}
{{- define "everturn.storedName" -}}
{{- $keys := (first .).Values.credentials.sealingKeys -}}
{{- $number := get (dict "EVERTURN_SECRET_KEY" $keys.current "EVERTURN_SECRET_KEY_PREVIOUS" $keys.previous) (last .) | int -}}
{{- if $number -}}
EVERTURN_SECRET_KEY{{ if gt $number 1 }}_{{ $number }}{{ end }}
{{- else -}}
{{ last . }}
{{- end -}}
{{- end }}

{{/* The variables that the bundled broker reads. */}}
{{- define "everturn.natsCredentials" -}}
EVERTURN_NATS_TOKEN NATS_ROUTE_PASSWORD{{ if .Values.nats.systemAccount.enabled }} NATS_SYSTEM_PASSWORD{{ end }}
{{- end }}

{{/* The stored names that are generated unless they are given, and that must therefore exist. */}}
{{- define "everturn.generated" -}}
EVERTURN_TOKEN {{ include "everturn.storedName" (list . "EVERTURN_SECRET_KEY") }}
{{- if .Values.credentials.sealingKeys.previous }} {{ include "everturn.storedName" (list . "EVERTURN_SECRET_KEY_PREVIOUS") }}{{ end }}
{{- if .Values.nats.enabled }} {{ include "everturn.natsCredentials" . }}{{ end }}
{{- end }}

{{- define "everturn.secretName" -}}
{{ .Values.credentials.existingSecret | default (include "everturn.name" (list . "credentials")) }}
{{- end }}

{{/* The variables that every domain needs to reach the broker. */}}
{{- define "everturn.brokerCredentials" -}}
EVERTURN_NATS_TOKEN{{ if not (or .Values.nats.enabled .Values.externalNats.url) }} EVERTURN_NATS_URL{{ end }}
{{- end }}

{{/* Where a variable's credential is, as the JSON of a secretKeyRef, which is empty if it is nowhere. Takes (list $ VARIABLE). */}}
{{- define "everturn.credentialSource" -}}
{{- $ := first . -}}
{{- $name := include "everturn.storedName" . -}}
{{- $credentials := $.Values.credentials -}}
{{- $isGenerated := include "everturn.generated" $ | splitList " " | has $name -}}
{{- $source := dict -}}
{{- if hasKey $credentials.from $name -}}
  {{- $source = merge dict (get $credentials.from $name) (dict "key" $name) -}}
{{- else if hasKey $credentials.values $name -}}
  {{- $source = dict "name" (include "everturn.name" (list $ "given-credentials")) "key" $name -}}
{{- else if or $isGenerated $credentials.existingSecret (eq $name "EVERTURN_JOURNAL_EXISTS_IN") -}}
  {{- $isOptional := not (or $isGenerated (eq $name "EVERTURN_NATS_URL")) -}}
  {{- $source = dict "name" (include "everturn.secretName" $) "key" $name "optional" $isOptional -}}
{{- end -}}
{{- toJson $source -}}
{{- end }}

{{/* The entries of a container's `env` for those of these variables that have a credential. Takes (list $ VARIABLES). */}}
{{- define "everturn.credentials" -}}
{{- range $variable := last . }}
{{- with include "everturn.credentialSource" (list (first $) $variable) | fromJson }}
- name: {{ $variable }}
  valueFrom:
    secretKeyRef: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Restarts only the pods whose own credentials changed. Takes (list $ VARIABLES). */}}
{{- define "everturn.credentialsChecksum" -}}
{{- $given := dict -}}
{{- range $variable := last . -}}
  {{- with get (first $).Values.credentials.values (include "everturn.storedName" (list (first $) $variable)) -}}
    {{- $_ := set $given $variable . -}}
  {{- end -}}
{{- end -}}
checksum/credentials: {{ toJson $given | sha256sum | quote }}
{{- end }}
