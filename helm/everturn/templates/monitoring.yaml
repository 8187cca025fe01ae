{{- $monitoring := .Values.monitoring }}
apiVersion: v1
kind: Service
metadata:
  {{- include "everturn.metadata" (list . "metrics") | nindent 2 }}
    everturn/job: {{ include "everturn.fullname" . }}
spec:
  clusterIP: None
  # A pod that is unready or draining has the most to report.
  publishNotReadyAddresses: true
  selector:
    {{- include "everturn.releaseSelector" . | nindent 4 }}
    everturn/role: domain
  ports:
    - {name: ops, port: {{ include "everturn.opsPort" . }}}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "everturn.metadata" (list . "metrics") | nindent 2 }}
    {{- with $monitoring.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: everturn/job
  selector:
    matchLabels:
      {{- include "everturn.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - {port: ops, path: /metrics, interval: {{ $monitoring.serviceMonitor.interval }}}
{{- end }}
{{- if $monitoring.rules.enabled }}
{{- $rules := .Files.Get "files/alerts.yaml" | replace `job="everturn"` (include "everturn.series" .) | fromYaml }}
{{- /* Aggregation drops the labels that tell two releases' alerts apart. */}}
{{- range $rules.groups }}
  {{- range .rules }}
    {{- $_ := merge .labels (dict "namespace" $.Release.Namespace "job" (include "everturn.fullname" $)) }}
  {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "everturn.metadata" (list . "alerts") | nindent 2 }}
    {{- with $monitoring.rules.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "everturn.metadata" (list . "dashboard") | nindent 2 }}
    {{- with $monitoring.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  everturn.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
