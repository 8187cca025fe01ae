{{/* A Job's settings, over `jobs` and `defaults`, as JSON. Takes (list $ OWN). */}}
{{- define "everturn.jobSettings" -}}
{{- $values := (first .).Values -}}
{{- mergeOverwrite (omit $values.defaults "spread" | deepCopy) (deepCopy $values.jobs) (deepCopy (last .)) | toJson -}}
{{- end }}

{{/* The settings of the Jobs that reach the store of backups, as JSON. */}}
{{- define "everturn.backupSettings" -}}
{{- $backup := .Values.backup -}}
{{- $job := include "everturn.jobSettings" (list . $backup) | fromJson -}}
{{- $_ := set $job "credentials" (list "EVERTURN_BACKUP_KEY") -}}
{{- $_ := set $job.env "EVERTURN_BACKUP_KEEP_DAYS" $backup.keepDays -}}
{{- $_ := set $job.env "EVERTURN_BACKUP_FULL_EVERY_DAYS" $backup.fullEveryDays -}}
{{- $_ := set $job.env "EVERTURN_BACKUP_URL" $backup.url -}}
{{- toJson $job -}}
{{- end }}

{{/* A Job cannot be changed, so its name follows from its spec. Takes (list $ COMPONENT SPEC). */}}
{{- define "everturn.job" -}}
{{- $component := initial . -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "everturn.name" $component }}-{{ last . | sha256sum | trunc 8 }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels:
    {{- include "everturn.labels" $component | nindent 4 }}
spec:
  {{- last . | nindent 2 }}
{{- end }}

{{/* Takes (list $ COMPONENT SETTINGS ANNOTATIONS). */}}
{{- define "everturn.jobPodMetadata" -}}
{{- $job := index . 2 -}}
labels:
  {{- include "everturn.selector" (slice . 0 2) | nindent 2 }}
  {{- with $job.podLabels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
annotations:
  {{- merge (last .) $job.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{/* The pod that runs commands of `everturn` on the broker, one after another. Takes (list $ COMPONENT SETTINGS COMMANDS). */}}
{{- define "everturn.jobTemplate" -}}
{{- $ := first . -}}
{{- $job := index . 2 -}}
{{- $variables := include "everturn.brokerSettings" $ | fromJson -}}
{{- range $name, $value := $job.env }}{{ $_ := set $variables $name $value }}{{ end -}}
{{- $credentials := concat (include "everturn.brokerCredentials" $ | splitList " ") $job.credentials -}}
{{- $containers := list -}}
{{- range last . -}}
  {{- $settings := set (deepCopy $job) "args" . -}}
  {{- $container := include "everturn.brokerClient" (list $ $settings $credentials $variables) | fromYaml -}}
  {{- $containers = append $containers (set $container "name" (first .)) -}}
{{- end -}}
{{- $before := concat (include "everturn.sidecars" $job | fromJsonArray) (initial $containers) -}}
template:
  metadata:
    {{- $checksum := include "everturn.credentialsChecksum" (list $ $credentials) | fromYaml }}
    {{- include "everturn.jobPodMetadata" (append (initial .) $checksum) | nindent 4 }}
  spec:
    {{- include "everturn.pod" (list $ "" $job) | nindent 4 }}
    # A failed pod is kept, with its log.
    restartPolicy: Never
    {{- with $before }}
    initContainers:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    containers:
      {{- last $containers | list | toYaml | nindent 6 }}
    volumes:
      {{- include "everturn.brokerClientVolumes" (list $ $job) | nindent 6 }}
{{- end }}

{{/* A Job that runs while the services are held back. Takes (list $ COMPONENT SETTINGS COMMANDS). */}}
{{- define "everturn.heldJob" -}}
{{- /*
It fails, and tries again, while the brokers start or the services drain. Ten tries last longer than the longest default
drain. The finished Job goes after a day, so that `kubectl apply` does not take it for the next one.
*/ -}}
{{- $spec := printf "backoffLimit: 10\nttlSecondsAfterFinished: 86400\n%s" (include "everturn.jobTemplate" .) -}}
{{ include "everturn.job" (list (first .) (index . 1) $spec) }}
{{ include "everturn.jobPolicy" (list (first .) (index . 1) (index . 2).egress) }}
{{- end }}

{{/* Nothing reaches a Job. Its egress is named even where it is open, for namespaces that deny by default. Takes (list $ COMPONENT EGRESS). */}}
{{- define "everturn.jobPolicy" -}}
{{- $ := first . -}}
{{- if $.Values.networkPolicy.enabled -}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "everturn.metadata" (initial .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "everturn.selector" (initial .) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    {{- if (last .).restricted }}
    {{- include "everturn.restrictedEgress" . | nindent 4 }}
    {{- else }}
    - {}
    {{- end }}
{{- end }}
{{- end }}
