{{- /* This is the way to the broker when no service can start, as after the loss of a key. */}}
{{- with .Values.jobs.run }}
{{- $job := include "everturn.backupSettings" $ | fromJson }}
{{- $_ := set $job "credentials" (concat $job.credentials (list "EVERTURN_SECRET_KEY" "EVERTURN_SECRET_KEY_PREVIOUS")) }}
{{- $spec := printf "backoffLimit: 0\n%s" (include "everturn.jobTemplate" (list $ "command" $job (list .))) }}
{{- include "everturn.job" (list $ "command" $spec) }}
{{ include "everturn.jobPolicy" (list $ "command" $job.egress) }}
{{- end }}
