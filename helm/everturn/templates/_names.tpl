{{/* Short enough for every suffix. The hash keeps long release names apart. */}}
{{- define "everturn.fullname" -}}
{{- $name := contains "everturn" .Release.Name | ternary .Release.Name (printf "%s-everturn" .Release.Name) -}}
{{- $name = .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- if gt (len $name) 40 -}}
{{- $name = printf "%s-%s" (trunc 33 $name | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "everturn.releaseSelector" -}}
app.kubernetes.io/name: everturn
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* These take (list $ COMPONENT). */}}
{{- define "everturn.name" -}}
{{ include "everturn.fullname" (first .) }}-{{ last . }}
{{- end }}

{{- define "everturn.selector" -}}
{{ include "everturn.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . | quote }}
{{- end }}

{{- define "everturn.labels" -}}
{{- $ := first . -}}
{{ include "everturn.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: everturn-{{ $.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* It ends with the labels, so that a caller can add more. */}}
{{- define "everturn.metadata" -}}
name: {{ include "everturn.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "everturn.labels" . | nindent 2 }}
{{- end }}

{{- define "everturn.serviceUrl" -}}
http://{{ include "everturn.name" (list . "gateway") }}.{{ .Release.Namespace }}.svc:{{ .Values.gateway.service.port }}
{{- end }}

{{- define "everturn.publicUrl" -}}
{{- if .Values.publicUrl -}}
{{ .Values.publicUrl | trimSuffix "/" }}
{{- else if .Values.ingress.enabled -}}
{{ empty .Values.ingress.tlsSecretName | ternary "http" "https" }}://{{ .Values.ingress.host }}
{{- else -}}
{{ include "everturn.serviceUrl" . }}
{{- end -}}
{{- end }}

{{/* The PromQL matchers for this release's pods. */}}
{{- define "everturn.series" -}}
job="{{ include "everturn.fullname" . }}",namespace="{{ .Release.Namespace }}"
{{- end }}
