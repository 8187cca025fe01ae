{{- range $name, $domain := include "everturn.domains" . | fromJson }}
{{- $component := list $ $name }}
{{- $settings := include "everturn.settings" (list $ $domain) | fromJson }}
{{- $credentials := concat (include "everturn.brokerCredentials" $ | splitList " ") $domain.credentials | uniq }}
{{- $natsFiles := and (not $.Values.nats.enabled) $.Values.externalNats.files.secretName }}
{{- /* A pod that serves callers goes on until the proxies have stopped sending it any. */}}
{{- $lingerSeconds := empty $domain.service | ternary 0 5 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "everturn.metadata" $component | nindent 2 }}
spec:
  {{- if eq $domain.autoscaling.kind "none" }}
  replicas: {{ $domain.replicas }}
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
        {{- with $domain.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "everturn.pod" (list $ $name $domain) | nindent 6 }}
      {{- if not $domain.hostUsers }}
      hostUsers: false
      {{- end }}
      # After the drain, it takes a moment to release streams and flush spans.
      terminationGracePeriodSeconds: {{ add $lingerSeconds $domain.drainSeconds 10 }}
      containers:
        - name: {{ quote $name }}
          {{- include "everturn.image" (list $ $domain.image) | nindent 10 }}
          {{- range $field := list "args" "envFrom" "resources" "securityContext" }}
          {{- with get $domain $field }}
          {{- dict $field . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- range $credentials }}
            {{- if not (hasKey $settings .) }}
            {{- include "everturn.credential" (list $ .) | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- range $variable, $value := $settings }}
            {{- if kindIs "map" $value }}
            - name: {{ quote $variable }}
              {{- toYaml $value | nindent 14 }}
            {{- else if not (kindIs "invalid" $value) }}
            - name: {{ quote $variable }}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
            {{- end }}
            {{- end }}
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
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $natsFiles }}
            - {name: nats-files, mountPath: /etc/everturn/nats, readOnly: true}
            {{- end }}
            {{- with $domain.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $natsFiles }}
        - name: nats-files
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $domain.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
