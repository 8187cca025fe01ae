{{- $backup := .Values.backup }}
{{- if $backup.enabled }}
{{- $job := include "everturn.backupSettings" . | fromJson }}
{{- $backups := dict "name" "backup" "schedule" $backup.schedule "command" (list "backup") "retries" 3 }}
{{- $erasures := dict "name" "erasures" "schedule" $backup.erasuresSchedule "command" (list "erasures" "export") "retries" 0 }}
{{- range list $backups $erasures }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "everturn.metadata" (list $ .name) | nindent 2 }}
spec:
  schedule: {{ quote .schedule }}
  timeZone: Etc/UTC
  # A copy of a half-restored journal must never become the newest backup.
  suspend: {{ include "everturn.isHeld" $ | empty | not }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    metadata:
      labels:
        {{- include "everturn.selector" (list $ .name) | nindent 8 }}
    spec:
      backoffLimit: {{ .retries }}
      # A run that hangs would otherwise forbid all later ones.
      activeDeadlineSeconds: {{ eq .name "backup" | ternary (mul $backup.maxAgeHours 3600) 900 }}
      {{- include "everturn.jobTemplate" (list $ .name $job (list .command)) | nindent 6 }}
{{ include "everturn.jobPolicy" (list $ .name $job.egress) }}
{{- end }}
{{- end }}
