{{- if and .Values.nats.enabled .Values.nats.metrics.enabled }}
{{- $component := list . "nats-metrics" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "everturn.metadata" $component | nindent 2 }}
    everturn/job: {{ include "everturn.name" (list . "nats") }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "everturn.selector" (list . "nats") | nindent 4 }}
  ports:
    - {name: metrics, port: {{ include "everturn.natsMetricsPort" . }}}
{{ include "everturn.serviceMonitor" (append $component "metrics") }}
{{- end }}
