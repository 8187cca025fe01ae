{{/* Takes (list $ IMAGE). */}}
{{- define "everturn.image" -}}
{{- $ := first . -}}
{{- $image := last . -}}
{{- $repository := $image.repository | default (list $.Values.image.registry $image.name | compact | join "/") -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $repository ($image.tag | default $.Values.image.tag | default $.Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy | default $.Values.image.pullPolicy }}
{{- end }}

{{/* What every pod's spec has. Takes (list $ COMPONENT SETTINGS). */}}
{{- define "everturn.pod" -}}
{{- $ := first . -}}
{{- $component := index . 1 -}}
{{- $settings := last . -}}
automountServiceAccountToken: false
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
        {{- include "everturn.selector" (list $ $component) | nindent 8 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "everturn.dnsEgress" -}}
- ports:
    - {port: 53, protocol: UDP}
    - {port: 53, protocol: TCP}
{{- end }}
