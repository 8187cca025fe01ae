{{- range $name, $domain := include "everturn.domains" . | fromJson }}
{{- with $domain.modelTable }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "everturn.metadata" (list $ $name) | nindent 2 }}
data:
  models.toml: {{ toJson . }}
{{- end }}
{{- end }}
