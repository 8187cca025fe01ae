{{- if and .Values.networkPolicy.enabled (include "everturn.userWorkers" . | fromJson) }}
# A worker only dials out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "everturn.metadata" (list . "user-workers") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "everturn.userWorkersSelector" . | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
