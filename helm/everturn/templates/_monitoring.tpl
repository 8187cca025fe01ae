{{/* Scrapes a Service, as the job that its label names. Takes (list $ COMPONENT PORT). */}}
{{- define "everturn.serviceMonitor" -}}
{{- $monitor := (first .).Values.monitoring.serviceMonitor -}}
{{- if $monitor.enabled -}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "everturn.metadata" (initial .) | nindent 2 }}
    {{- with $monitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: everturn/job
  selector:
    matchLabels:
      {{- include "everturn.selector" (initial .) | nindent 6 }}
  endpoints:
    - {port: {{ last . }}, path: /metrics, interval: {{ $monitor.interval }}}
{{- end }}
{{- end }}
