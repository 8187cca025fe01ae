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
  egress:
    {{- include "everturn.dnsEgress" . | nindent 4 }}
    - ports: [{port: 6222}]
      to:
        - podSelector:
            matchLabels:
              {{- $brokers | nindent 14 }}
{{- end }}
