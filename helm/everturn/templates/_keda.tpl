{{/* Scales a Deployment on a query. Takes (list $ COMPONENT AUTOSCALING QUERY PER_REPLICA). */}}
{{- define "everturn.scaledObject" -}}
{{- $ := first . -}}
{{- $name := index . 1 -}}
{{- $scaling := index . 2 -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "everturn.metadata" (list $ $name) | nindent 2 }}
  {{- if include "everturn.isHeld" $ }}
  annotations:
    autoscaling.keda.sh/paused-replicas: "0"
  {{- end }}
spec:
  scaleTargetRef: {name: {{ include "everturn.name" (list $ $name) }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas | default $.Values.journal.partitions }}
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
        query: {{ index . 3 | quote }}
        threshold: {{ last . | toJson | quote }}
        # No data is a broken scrape, not an idle fleet.
        ignoreNullValues: "false"
      {{- with $.Values.monitoring.prometheus.kedaAuthentication }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
