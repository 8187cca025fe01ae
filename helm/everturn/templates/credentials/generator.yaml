{{- /*
The Secret itself is not rendered, so no tool can replace it or prune it. The Job is no hook, because every tool runs
hooks differently. Pods that start before it has ended wait for their Secret.
*/}}
{{- $names := list }}
{{- range include "everturn.generated" . | splitList " " }}
  {{- if not (hasKey $.Values.credentials.from .) }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- if and $names (not .Values.credentials.existingSecret) }}
{{- $component := list . "credentials" }}
{{- $name := include "everturn.name" $component }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "everturn.metadata" $component | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "everturn.metadata" $component | nindent 2 }}
rules:
  # The Job creates the Secret by a server-side apply, for which `create` can be limited to one name.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "everturn.secretName" . }}]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "everturn.metadata" $component | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
{{ include "everturn.job" (list . "credentials" (include "everturn.generatorSpec" (list . $names))) }}
{{- /* The API server's address and port differ between clusters, so no rule can name them. */}}
{{ include "everturn.jobPolicy" (list . "credentials" (dict "restricted" false)) }}
{{- if not (include "everturn.isHeld" .) }}
{{- /* The Secret outlasts the brokers' volumes, so it can tell the services that an empty broker is no new installation. */}}
{{- $own := dict "serviceAccountName" $name "automountServiceAccountToken" true "credentials" list }}
{{- $job := include "everturn.jobSettings" (list . $own) | fromJson }}
{{- $command := list "kubernetes-secret" (include "everturn.secretName" .) "--note-journal" }}
{{- $spec := printf "backoffLimit: 10\n%s" (include "everturn.jobTemplate" (list . "note-journal" $job (list $command))) }}
---
{{ include "everturn.job" (list . "note-journal" $spec) }}
{{ include "everturn.jobPolicy" (list . "note-journal" (dict "restricted" false)) }}
{{- end }}
{{- end }}

{{- /* Takes (list $ NAMES). */}}
{{- define "everturn.generatorSpec" -}}
{{- $ := first . -}}
{{- $job := include "everturn.jobSettings" (list $ dict) | fromJson -}}
{{- $_ := set $job "serviceAccountName" (include "everturn.name" (list $ "credentials")) -}}
{{- $_ := set $job "automountServiceAccountToken" true -}}
{{- $given := dict -}}
{{- range last . }}{{ if hasKey $.Values.credentials.values . }}{{ $_ := set $given . (get $.Values.credentials.values .) }}{{ end }}{{ end -}}
backoffLimit: 10
template:
  metadata:
    {{- include "everturn.jobPodMetadata" (list $ "credentials" $job (dict "checksum/credentials" (toJson $given | sha256sum))) | nindent 4 }}
  spec:
    {{- include "everturn.pod" (list $ "" $job) | nindent 4 }}
    restartPolicy: Never
    containers:
      - name: credentials
        {{- include "everturn.image" (list $ $job.image) | nindent 8 }}
        args: {{ concat (list "kubernetes-secret" (include "everturn.secretName" $)) (last .) | toJson }}
        {{- pick $job "resources" "securityContext" | toYaml | nindent 8 }}
        {{- with $given }}
        env:
          {{- range $name, $_ := . }}
          - name: {{ $name }}
            valueFrom:
              secretKeyRef: {name: {{ include "everturn.name" (list $ "given-credentials") }}, key: {{ $name }}}
          {{- end }}
        {{- end }}
{{- end }}
