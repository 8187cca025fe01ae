{{/* The variables that the search domain's own values stand for, as JSON. Takes DOMAIN. */}}
{{- define "everturn.searchSettings" -}}
{{- $opensearch := .opensearch | default dict -}}
{{- $embeddings := .embeddings | default dict -}}
{{- $all := dict
  "EVERTURN_SEARCH_DIR" (empty .indexSize | ternary "" "/data/search")
  "EVERTURN_SEARCH_LANGUAGE" .language
  "EVERTURN_OPENSEARCH_URL" $opensearch.url
  "EVERTURN_OPENSEARCH_INDEX" $opensearch.index
  "EVERTURN_EMBEDDINGS_URL" $embeddings.url
  "EVERTURN_EMBEDDINGS_MODEL" $embeddings.model -}}
{{- if $opensearch.caSecret -}}
  {{- /* The file alone would replace the public authorities, which an embeddings endpoint may need. */ -}}
  {{- $_ := merge $all (dict "SSL_CERT_FILE" "/etc/everturn/opensearch/ca.crt" "SSL_CERT_DIR" "/etc/ssl/certs") -}}
{{- end -}}
{{- $env := dict -}}
{{- range $name, $value := $all }}{{ if $value }}{{ $_ := set $env $name $value }}{{ end }}{{ end -}}
{{- toJson $env -}}
{{- end }}

{{/* Adds the volumes that those variables name to a domain, and renders nothing. Takes DOMAIN. */}}
{{- define "everturn.addSearchVolumes" -}}
{{- with .indexSize -}}
  {{- $_ := set $ "volumes" (prepend $.volumes (dict "name" "index" "emptyDir" (dict "sizeLimit" .))) -}}
  {{- $_ := set $ "volumeMounts" (prepend $.volumeMounts (dict "name" "index" "mountPath" "/data")) -}}
{{- end -}}
{{- with (.opensearch | default dict).caSecret -}}
  {{- $secret := dict "secretName" . "items" (list (dict "key" "ca.crt" "path" "ca.crt")) -}}
  {{- $_ := set $ "volumes" (prepend $.volumes (dict "name" "opensearch-ca" "secret" $secret)) -}}
  {{- $mount := dict "name" "opensearch-ca" "mountPath" "/etc/everturn/opensearch" "readOnly" true -}}
  {{- $_ := set $ "volumeMounts" (prepend $.volumeMounts $mount) -}}
{{- end -}}
{{- end }}
