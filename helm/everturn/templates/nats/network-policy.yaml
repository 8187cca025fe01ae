{{- if and .Values.nats.enabled .Values.networkPolicy.enabled }}
{{- $brokers := include "everturn.selector" (list . "nats") }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "everturn.metadata" (list . "nats") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $brokers | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 4222}]
      from:
        - podSelector:
            matchLabels:
              {{- include "everturn.releaseSelector" . | nindent 14 }}
    - ports: [{port: 6222}]
      from:
        - podSelector:
            matchLabels:
              {{- $brokers | nindent 14 }}
    {{- if .Values.nats.metrics.enabled }}
    - ports: [{port: {{ include "everturn.natsMetricsPort" . }}}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- with .Values.nats.networkPolicy.ingress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  egress:
    {{- include "everturn.dnsEgress" . | nindent 4 }}
    - ports: [{port: 6222}]
      to:
        - podSelector:
            matchLabels:
              {{- $brokers | nindent 14 }}
    {{- with .Values.nats.networkPolicy.egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
