{{- if and (not (include "everturn.isHeld" .)) .Values.gateway.enabled }}
{{- $tests := dict "fleet" (list "fleet") }}
{{- if .Values.agent.enabled }}
  {{- $_ := set $tests "turn" (list "chat" "--conversation" "helm-test" "Reply with one word.") }}
{{- end }}
{{- $settings := include "everturn.jobSettings" (list . dict) | fromJson }}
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
  {{- include "everturn.pod" (list $ (include "everturn.selector" (list $ $component)) $settings) | nindent 2 }}
  restartPolicy: Never
  activeDeadlineSeconds: 120
  containers:
    - name: test
      {{- include "everturn.image" (list $ $settings.image) | nindent 6 }}
      args: {{ toJson $args }}
      {{- pick $settings "resources" "securityContext" | toYaml | nindent 6 }}
      env:
        - {name: EVERTURN_URL, value: {{ include "everturn.serviceUrl" $ | quote }}}
        {{- include "everturn.credentials" (list $ (list "EVERTURN_TOKEN")) | trim | nindent 8 }}
{{- end }}
{{- end }}
