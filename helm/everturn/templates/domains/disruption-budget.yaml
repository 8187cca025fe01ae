{{- range $name, $domain := include "everturn.domains" . | fromJson }}
{{- if $domain.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "everturn.metadata" (list $ $name) | nindent 2 }}
spec:
  maxUnavailable: {{ $domain.disruptionBudget.maxUnavailable }}
  # A broker outage makes every pod unready, and must not also block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "everturn.selector" (list $ $name) | nindent 6 }}
{{- end }}
{{- end }}
