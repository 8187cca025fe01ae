{{/* Takes (list $ IMAGE). */}}
{{- define "everturn.image" -}}
{{- $ := first . -}}
{{- $image := last . -}}
{{- $pullPolicy := $image.pullPolicy | default $.Values.image.pullPolicy -}}
{{- if not (or $image.repository $.Values.image.registry (eq $pullPolicy "Never")) -}}
  {{- fail (printf "set image.registry, or nodes would pull the image %s from a stranger at their default registry; if you have loaded the images onto the nodes, set image.pullPolicy=Never" $image.name) -}}
{{- end -}}
{{- $repository := $image.repository | default (list $.Values.image.registry $image.name | compact | join "/") -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $repository ($image.tag | default $.Values.image.tag | default $.Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $pullPolicy }}
{{- end }}

{{/* What every pod's spec has. Takes (list $ SELECTOR SETTINGS). */}}
{{- define "everturn.pod" -}}
{{- $ := first . -}}
{{- $selector := index . 1 -}}
{{- $settings := last . -}}
automountServiceAccountToken: {{ $settings.automountServiceAccountToken | default false }}
# Kubernetes would turn the Services' names into EVERTURN_* variables.
enableServiceLinks: false
securityContext:
  {{- toYaml $settings.podSecurityContext | nindent 2 }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" "serviceAccountName" }}
{{- with get $settings $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- with $settings.spread }}
topologySpreadConstraints:
  {{- range . }}
  - labelSelector:
      matchLabels:
        {{- $selector | nindent 8 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
A pod's sidecars, as the JSON of init containers that keep running. Those start before the main container, and are
stopped only after it has drained. Takes SETTINGS.
*/}}
{{- define "everturn.sidecars" -}}
{{- $sidecars := list -}}
{{- range .sidecars -}}
  {{- $restricted := dict "restartPolicy" "Always" "securityContext" (deepCopy $.securityContext) -}}
  {{- $sidecars = append $sidecars (mergeOverwrite $restricted (deepCopy .)) -}}
{{- end -}}
{{- toJson $sidecars -}}
{{- end }}

{{/* The same, as a field of the pod's spec. Takes SETTINGS. */}}
{{- define "everturn.initContainers" -}}
{{- with include "everturn.sidecars" . | fromJsonArray }}{{ dict "initContainers" . | toYaml }}{{ end -}}
{{- end }}

{{/* A container's variables, from a map of texts and `valueFrom`s. */}}
{{- define "everturn.env" -}}
{{- range $variable, $value := . }}
{{- if kindIs "map" $value }}
- name: {{ quote $variable }}
  {{- toYaml $value | nindent 2 }}
{{- else if not (kindIs "invalid" $value) }}
- name: {{ quote $variable }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{- define "everturn.dnsEgress" -}}
- ports:
    - {port: 53, protocol: UDP}
    - {port: 53, protocol: TCP}
{{- end }}
