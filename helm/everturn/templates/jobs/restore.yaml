{{- $restore := .Values.restore }}
{{- if $restore.enabled }}
{{- $job := include "everturn.backupSettings" . | fromJson }}
{{- $source := $restore.url | default .Values.backup.url }}
{{- $commands := list (concat (list "restore" $source) (empty $restore.at | ternary list (list "--at" $restore.at))) }}
{{- /* The record of erasures is in the store that is restored from or, for a file, in that of the backups. */}}
{{- if contains "://" $source }}{{ $_ := set $job.env "EVERTURN_BACKUP_URL" $source }}{{ end }}
{{- if and $restore.applyErasures $job.env.EVERTURN_BACKUP_URL }}
  {{- $commands = append $commands (list "erasures" "apply") }}
{{- end }}
{{- include "everturn.heldJob" (list . "restore" $job $commands) }}
{{- end }}
