{{- if .Values.upgrade.enabled }}
{{- $job := include "everturn.jobSettings" (list . (dict "credentials" list)) | fromJson }}
{{- include "everturn.heldJob" (list . "upgrade" $job (list (list "upgrade"))) }}
{{- end }}
