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
{{ include "everturn.serviceMonitor" (list . "metrics" "ops") }}
{{- if $monitoring.rules.enabled }}
{{- $cronJob := printf "cronjob=%q,namespace=%q" (include "everturn.name" (list . "erasures")) .Release.Namespace }}
{{- $rules := .Files.Get "files/alerts.yaml" | replace `job="everturn"` (include "everturn.series" .) | replace `cronjob="everturn-erasures"` $cronJob | fromYaml }}
{{- range $group := $rules.groups }}
  {{- $kept := list }}
  {{- range .rules }}
    {{- /* Aggregation drops the labels that tell two releases' alerts apart. */}}
    {{- $_ := merge .labels (dict "namespace" $.Release.Namespace "job" (include "everturn.fullname" $)) }}
    {{- if not (has .alert (list "EverturnBackupOld" "EverturnErasuresNotExported")) }}
      {{- $kept = append $kept . }}
    {{- else if $.Values.backup.enabled }}
      {{- $kept = append $kept (set . "expr" (replace "93600" (mul $.Values.backup.maxAgeHours 3600 | toString) .expr)) }}
    {{- end }}
  {{- end }}
  {{- $_ := set $group "rules" $kept }}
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
