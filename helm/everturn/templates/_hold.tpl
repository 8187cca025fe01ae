{{/* Not empty while a restore or an upgrade of the storage holds every service back. */}}
{{- define "everturn.isHeld" -}}
{{- /* Helm renders the deepest templates first, and they begin with this question. */ -}}
{{- if not (and .Values.restore .Values.upgrade) -}}
  {{- fail "the chart's defaults are missing: in place of --reuse-values, use --reset-then-reuse-values or give your values again" -}}
{{- end -}}
{{- if or .Values.restore.enabled .Values.upgrade.enabled }}true{{ end -}}
{{- end }}

{{/*
Not empty if a Deployment and its autoscaler are left out for the hold. Helm 4 refuses to set replicas that an
autoscaler has set, but it removes what is left out. `kubectl apply` removes nothing, so for it the replicas are 0.
Takes (list $ SETTINGS).
*/}}
{{- define "everturn.isRemoved" -}}
{{- $ := first . -}}
{{- if and (include "everturn.isHeld" $) $.Release.IsUpgrade (ne (last .).autoscaling.kind "none") }}true{{ end -}}
{{- end }}

{{/* A Deployment's replicas, unless an autoscaler owns them. An HPA leaves 0 alone. Takes (list $ SETTINGS). */}}
{{- define "everturn.replicas" -}}
{{- if include "everturn.isHeld" (first .) -}}
replicas: 0
{{- else if eq (last .).autoscaling.kind "none" -}}
replicas: {{ (last .).replicas }}
{{- end -}}
{{- end }}
