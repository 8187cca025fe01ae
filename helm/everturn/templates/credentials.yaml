{{- if not .Values.credentials.existingSecret }}
{{- $credentials := .Values.credentials }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (include "everturn.secretName" .) | dig "data" dict }}
{{- $data := dict }}
{{- range $name := include "everturn.generated" . | splitList " " }}
  {{- if hasKey $stored $name }}
    {{- $_ := set $data $name (get $stored $name) }}
  {{- else if not (hasKey $credentials.from $name) }}
    {{- $fresh := eq $name "EVERTURN_SECRET_KEY" | ternary (randBytes 32) (randAlphaNum 43) }}
    {{- $_ := set $data $name (b64enc $fresh) }}
  {{- end }}
{{- end }}
{{- range $name, $value := $credentials.values }}
  {{- $_ := set $data $name (b64enc $value) }}
{{- end }}
{{- $previous := "EVERTURN_SECRET_KEY_PREVIOUS" }}
{{- $isReplaced := and $stored.EVERTURN_SECRET_KEY (ne (get $stored "EVERTURN_SECRET_KEY") (get $data "EVERTURN_SECRET_KEY")) }}
{{- if and $isReplaced (not (hasKey $credentials.from $previous)) (ne (get $data $previous) $stored.EVERTURN_SECRET_KEY) }}
  {{- fail "EVERTURN_SECRET_KEY would change, which makes every sealed secret unreadable: give the present key as EVERTURN_SECRET_KEY_PREVIOUS" }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "everturn.metadata" (list . "credentials") | nindent 2 }}
  annotations:
    # The broker's volumes outlive the release, and their secrets are sealed with this key.
    helm.sh/resource-policy: keep
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
