{{- if .Values.nats.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "everturn.metadata" (list . "nats") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "everturn.selector" (list . "nats") | nindent 6 }}
{{- end }}
