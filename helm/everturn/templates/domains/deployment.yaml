{{- range $name, $domain := include "everturn.domains" . | fromJson }}
{{- if not (include "everturn.isRemoved" (list $ $domain)) }}
{{- $component := list $ $name }}
{{- $settings := include "everturn.settings" (list $ $domain) | fromJson }}
{{- $credentials := concat (include "everturn.brokerCredentials" $ | splitList " ") $domain.credentials (list "EVERTURN_JOURNAL_EXISTS_IN") | uniq }}
{{- if $domain.modelTable }}
  {{- $volume := dict "name" "model-table" "configMap" (dict "name" (include "everturn.name" $component)) }}
  {{- $_ := set $domain "volumes" (prepend $domain.volumes $volume) }}
  {{- $mount := dict "name" "model-table" "mountPath" "/etc/everturn/models" "readOnly" true }}
  {{- $_ := set $domain "volumeMounts" (prepend $domain.volumeMounts $mount) }}
{{- end }}
{{- include "everturn.addSearchVolumes" $domain }}
{{- /* A pod that serves callers goes on until the proxies have stopped sending it any. */}}
{{- $lingerSeconds := empty $domain.service | ternary 0 5 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "everturn.metadata" $component | nindent 2 }}
spec:
  {{- include "everturn.replicas" (list $ $domain) | nindent 2 }}
  {{- if $domain.indexSize }}
  # A new pod is unready until it has built its index.
  progressDeadlineSeconds: 21600
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "everturn.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "everturn.selector" $component | nindent 8 }}
        everturn/role: domain
        {{- with $domain.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- include "everturn.credentialsChecksum" (list $ $credentials) | nindent 8 }}
        {{- with $domain.modelTable }}
        checksum/model-table: {{ sha256sum . | quote }}
        {{- end }}
        {{- with $domain.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "everturn.pod" (list $ (include "everturn.selector" (list $ $name)) $domain) | nindent 6 }}
      {{- if not $domain.hostUsers }}
      hostUsers: false
      {{- end }}
      # After the drain, it takes a moment to release streams and flush spans.
      terminationGracePeriodSeconds: {{ add $lingerSeconds $domain.drainSeconds 10 }}
      {{- include "everturn.initContainers" $domain | nindent 6 }}
      containers:
        - name: {{ quote $name }}
          {{- include "everturn.brokerClient" (list $ $domain $credentials $settings) | nindent 10 }}
          ports:
            - {name: ops, containerPort: {{ include "everturn.opsPort" $ }}}
            {{- with $domain.service }}
            - {name: http, containerPort: {{ .port }}}
            {{- end }}
          # /healthz does not depend on the broker, so an outage restarts nothing.
          startupProbe:
            httpGet: {path: /healthz, port: ops}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: ops}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Slow enough to sit out a broker's election.
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          {{- if $lingerSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ $lingerSeconds }}}
          {{- end }}
      volumes:
        {{- include "everturn.brokerClientVolumes" (list $ $domain) | nindent 8 }}
{{- end }}
{{- end }}
