{{/* Every user's worker that is switched on, by name and over the defaults, as JSON. */}}
{{- define "everturn.userWorkers" -}}
{{- $workers := dict -}}
{{- $shared := pick .Values.defaults "spread" "nodeSelector" "tolerations" "affinity" "podSecurityContext" "securityContext" -}}
{{- range $name, $own := .Values.userWorkers -}}
  {{- $worker := mergeOverwrite (deepCopy $shared) (deepCopy $.Values.userWorkerDefaults) (deepCopy $own) -}}
  {{- if $worker.enabled }}{{ $_ := set $workers $name $worker }}{{ end -}}
{{- end -}}
{{- toJson $workers -}}
{{- end }}

{{/* These pods do not match the release's selector, because that admits a pod to the broker. */}}
{{- define "everturn.userWorkersSelector" -}}
app.kubernetes.io/name: everturn-user-worker
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ NAME). */}}
{{- define "everturn.userWorkerSelector" -}}
{{ include "everturn.userWorkersSelector" (first .) }}
app.kubernetes.io/component: {{ printf "user-%s" (last .) | quote }}
{{- end }}
