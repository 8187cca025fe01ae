{{- range $name, $domain := include "everturn.domains" . | fromJson }}
{{- with $domain.service }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "everturn.metadata" (list $ $name) | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .type | default "ClusterIP" }}
  selector:
    {{- include "everturn.selector" (list $ $name) | nindent 4 }}
  ports:
    - {name: http, port: {{ .port }}, targetPort: http}
{{- end }}
{{- end }}
