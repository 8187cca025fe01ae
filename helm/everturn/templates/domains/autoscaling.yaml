{{- range $name, $domain := include "everturn.domains" . | fromJson }}
{{- $scaling := $domain.autoscaling }}
{{- $most := $scaling.maxReplicas | default $.Values.journal.partitions }}
{{- if eq $scaling.kind "hpa" }}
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
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scaling.cpuPercent }}}
  {{- with $scaling.behavior }}
  behavior:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- else if eq $scaling.kind "keda" }}
{{- $series := printf "{%s,domain=%q}" (include "everturn.series" $) $name }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "everturn.metadata" (list $ $name) | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "everturn.name" (list $ $name) }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $most }}
  {{- with $scaling.behavior }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $.Values.monitoring.prometheus.url }}
        query: {{ printf "sum(everturn_attempts_running%s) + sum(everturn_attempts_queued%s)" $series $series | quote }}
        threshold: {{ toJson $scaling.attemptsPerReplica | quote }}
        # No data is a broken scrape, not an idle fleet.
        ignoreNullValues: "false"
      {{- with $.Values.monitoring.prometheus.kedaAuthentication }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
{{- end }}
