{{- range $name, $worker := include "everturn.userWorkers" . | fromJson }}
{{- if not (include "everturn.isRemoved" (list $ $worker)) }}
{{- $component := printf "user-%s" $name }}
{{- $selector := include "everturn.userWorkerSelector" (list $ $name) }}
{{- $token := dict "valueFrom" (dict "secretKeyRef" $worker.token) }}
{{- $settings := dict "EVERTURN_URL" (include "everturn.serviceUrl" $) "EVERTURN_PROJECT" $worker.project "EVERTURN_TOKEN" $token }}
{{- range $variable, $value := $worker.env }}{{ $_ := set $settings $variable $value }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "everturn.metadata" (list $ $component) | nindent 2 }}
spec:
  {{- include "everturn.replicas" (list $ $worker) | nindent 2 }}
  # A worker has no port to probe. A new one must stay up this long before an old one is stopped.
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
        {{- with $worker.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $worker.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "everturn.pod" (list $ $selector $worker) | nindent 6 }}
      terminationGracePeriodSeconds: {{ int $worker.graceSeconds }}
      {{- include "everturn.initContainers" $worker | nindent 6 }}
      containers:
        - name: {{ quote $name }}
          {{- include "everturn.image" (list $ $worker.image) | nindent 10 }}
          {{- range $field := list "command" "args" "envFrom" "resources" "securityContext" }}
          {{- with get $worker $field }}
          {{- dict $field . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          env:
            {{- include "everturn.env" $settings | trim | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- with $worker.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $worker.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
