{{- if .Values.networkPolicy.enabled }}
{{- range $name, $domain := include "everturn.domains" . | fromJson }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "everturn.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "everturn.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress{{ if $domain.egress.restricted }}, Egress{{ end }}]
  ingress:
    - ports: [{port: {{ include "everturn.opsPort" $ }}}]
      {{- with $.Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- with $domain.service }}
    - ports: [{port: {{ .port }}}]
      {{- with $.Values.networkPolicy.apiFrom }}
      from:
        - podSelector:
            matchLabels:
              {{- include "everturn.releaseSelector" $ | nindent 14 }}
        - podSelector:
            matchLabels:
              {{- include "everturn.userWorkersSelector" $ | nindent 14 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- if $domain.egress.restricted }}
  egress:
    {{- include "everturn.restrictedEgress" (list $ $name $domain.egress) | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
