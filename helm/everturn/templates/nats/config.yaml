{{- if .Values.nats.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "everturn.metadata" (list . "nats") | nindent 2 }}
data:
  {{- include "everturn.natsConfigs" . | trim | nindent 2 }}
{{- end }}
