{{- range $name, $domain := include "everturn.domains" . | fromJson }}
{{- $scaling := $domain.autoscaling }}
{{- $most := $scaling.maxReplicas | default $.Values.journal.partitions }}
{{- if include "everturn.isRemoved" (list $ $domain) }}
{{- else if eq $scaling.kind "hpa" }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "everturn.metadata" (list $ $name) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "everturn.name" (list $ $name) }}}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $most }}
  metrics:
    # A sidecar's load says nothing of the domain's.
    - type: ContainerResource
      containerResource:
        name: cpu
        container: {{ quote $name }}
        {{- with $scaling.cpuPercent }}
        target: {type: Utilization, averageUtilization: {{ . }}}
        {{- else }}
        target: {type: AverageValue, averageValue: {{ quote $scaling.cpuPerReplica }}}
        {{- end }}
  {{- with $scaling.behavior }}
  behavior:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- else if eq $scaling.kind "keda" }}
{{- $series := printf "{%s,domain=%q}" (include "everturn.series" $) $name }}
{{- $query := printf "sum(everturn_attempts_running%s) + sum(everturn_attempts_queued%s)" $series $series }}
---
{{ include "everturn.scaledObject" (list $ $name $scaling $query $scaling.attemptsPerReplica) }}
{{- end }}
{{- end }}
