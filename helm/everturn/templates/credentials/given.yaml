{{- with .Values.credentials.values }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "everturn.metadata" (list $ "given-credentials") | nindent 2 }}
data:
  {{- range $name, $value := . }}
  {{ quote $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
