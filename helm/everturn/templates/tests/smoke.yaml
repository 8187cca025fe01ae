{{- if .Values.gateway.enabled }}
{{- $tests := dict "fleet" (list "fleet") }}
{{- if .Values.agent.enabled }}
  {{- $_ := set $tests "turn" (list "chat" "--conversation" "helm-test" "Reply with one word.") }}
{{- end }}
{{- $settings := omit .Values.defaults "spread" }}
{{- range $name, $args := $tests }}
{{- $component := printf "test-%s" $name }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "everturn.metadata" (list $ $component) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "everturn.pod" (list $ $component $settings) | nindent 2 }}
  restartPolicy: Never
  activeDeadlineSeconds: 120
  containers:
    - name: test
      {{- include "everturn.image" (list $ (dict "name" "everturn")) | nindent 6 }}
      args: {{ toJson $args }}
      {{- pick $settings "resources" "securityContext" | toYaml | nindent 6 }}
      env:
        - {name: EVERTURN_URL, value: {{ include "everturn.serviceUrl" $ | quote }}}
        {{- include "everturn.credential" (list $ "EVERTURN_TOKEN") | nindent 8 }}
{{- end }}
{{- end }}
