{{/* Every domain by name, over the defaults, as JSON. */}}
{{- define "everturn.allDomains" -}}
{{- $domains := dict -}}
{{- range $name, $own := omit .Values "nats" "global" "userWorkers" "jobs" -}}
  {{- if and (kindIs "map" $own) (hasKey $own "image") -}}
    {{- $_ := set $domains $name (mergeOverwrite (deepCopy $.Values.defaults) (deepCopy $own)) -}}
  {{- end -}}
{{- end -}}
{{- toJson $domains -}}
{{- end }}

{{/* Those that are switched on. */}}
{{- define "everturn.domains" -}}
{{- $domains := dict -}}
{{- range $name, $domain := include "everturn.allDomains" . | fromJson -}}
  {{- if $domain.enabled }}{{ $_ := set $domains $name $domain }}{{ end -}}
{{- end -}}
{{- toJson $domains -}}
{{- end }}

{{- define "everturn.opsPort" }}9464{{ end }}

{{/* A domain's plain variables, its own last, as JSON. Takes (list $ DOMAIN). */}}
{{- define "everturn.settings" -}}
{{- $ := first . -}}
{{- $domain := last . -}}
{{- $env := merge (include "everturn.brokerSettings" $ | fromJson) (dict
  "EVERTURN_OPS_LISTEN" (printf "%s:%s" $.Values.listenAddress (include "everturn.opsPort" $))
  "EVERTURN_LOG_FORMAT" "json"
  "EVERTURN_DRAIN_SECONDS" $domain.drainSeconds
  "EVERTURN_URL" (include "everturn.publicUrl" $)) -}}
{{- /* No browser reaches the Service, so links name the port-forward that the notes suggest. */ -}}
{{- if not (or $.Values.publicUrl $.Values.ingress.enabled) -}}
  {{- $_ := set $env "EVERTURN_BROWSER_URL" (printf "http://127.0.0.1:%d" (int $.Values.gateway.service.port)) -}}
{{- end -}}
{{- if $domain.modelTable -}}
  {{- $_ := set $env "EVERTURN_MODEL_TABLE" "/etc/everturn/models/models.toml" -}}
{{- end -}}
{{- $_ := merge $env (include "everturn.searchSettings" $domain | fromJson) -}}
{{- with $domain.service -}}
  {{- $_ := set $env "EVERTURN_LISTEN" (printf "%s:%d" $.Values.listenAddress (int .port)) -}}
{{- end -}}
{{- range $name, $value := $domain.env }}{{ $_ := set $env $name $value }}{{ end -}}
{{- /* The user's attributes come last, so they win. A reference resolves only to a variable that is sorted before it. */ -}}
{{- $own := $env.OTEL_RESOURCE_ATTRIBUTES -}}
{{- if kindIs "map" $own -}}
  {{- $_ := set $env "EXTRA_RESOURCE_ATTRIBUTES" $own -}}
  {{- $own = "$(EXTRA_RESOURCE_ATTRIBUTES)" -}}
{{- end -}}
{{- $pod := printf "k8s.namespace.name=%s,k8s.pod.name=$(POD_NAME)" $.Release.Namespace -}}
{{- $_ := set $env "OTEL_RESOURCE_ATTRIBUTES" (list $pod $own | compact | join ",") -}}
{{- toJson $env -}}
{{- end }}
