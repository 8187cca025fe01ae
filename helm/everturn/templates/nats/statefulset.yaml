{{- if .Values.nats.enabled }}
{{- $nats := set (deepCopy .Values.nats) "affinity" (include "everturn.natsAffinity" . | fromJson) }}
{{- $component := list . "nats" }}
{{- $credentials := include "everturn.natsCredentials" . | splitList " " }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "everturn.metadata" $component | nindent 2 }}
spec:
  replicas: {{ $nats.replicas }}
  serviceName: {{ include "everturn.name" $component }}
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- include "everturn.selector" $component | nindent 6 }}
  template:
    metadata:
      # No version here: a new chart alone restarts no broker.
      labels:
        {{- include "everturn.selector" $component | nindent 8 }}
        {{- with $nats.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ include "everturn.natsConfigs" . | sha256sum | quote }}
        {{- include "everturn.credentialsChecksum" (list . $credentials) | nindent 8 }}
        {{- with $nats.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "everturn.pod" (list . (include "everturn.selector" (list . "nats")) $nats) | nindent 6 }}
      terminationGracePeriodSeconds: 60
      {{- if include "everturn.natsReloads" . }}
      shareProcessNamespace: true
      {{- end }}
      {{- include "everturn.initContainers" $nats | nindent 6 }}
      containers:
        - name: nats
          {{- include "everturn.image" (list . $nats.image) | nindent 10 }}
          command: [nats-server, --config, /etc/nats/$(POD_NAME).conf]
          {{- pick $nats "resources" "securityContext" | toYaml | nindent 10 }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- $variables := deepCopy $nats.env }}
            {{- with dig "resources" "limits" "memory" "" $nats }}
            {{- $variables = merge $variables (dict "GOMEMLIMIT" (include "everturn.goMemoryLimit" .)) }}
            {{- end }}
            {{- include "everturn.env" $variables | indent 12 }}
            {{- include "everturn.credentials" (list . $credentials) | indent 12 }}
            # The broker parses a variable as configuration, so a bare token could be read as a number.
            - {name: QUOTED_TOKEN, value: "'$(EVERTURN_NATS_TOKEN)'"}
            - {name: QUOTED_ROUTE_PASSWORD, value: "'$(NATS_ROUTE_PASSWORD)'"}
            {{- if $nats.systemAccount.enabled }}
            - {name: QUOTED_SYSTEM_PASSWORD, value: "'$(NATS_SYSTEM_PASSWORD)'"}
            {{- end }}
            {{- range until (int $nats.replicas) }}
            - name: ROUTE_{{ . }}
              value: "'nats://route:$(NATS_ROUTE_PASSWORD)@{{ include "everturn.natsNode" (list $ .) }}:6222'"
            {{- end }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # Reading a large store after a crash takes long.
          startupProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready means caught up. It gates rollouts and evictions, and no traffic.
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 3
          # Hands its leaderships over before it goes.
          lifecycle:
            preStop:
              exec:
                command: [nats-server, --signal, ldm=/run/nats/nats.pid]
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: run, mountPath: /run/nats}
            {{- if $nats.tls.enabled }}
            - {name: tls, mountPath: /etc/nats-tls, readOnly: true}
            {{- end }}
            {{- with $nats.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- include "everturn.natsCompanions" . | indent 8 }}
      volumes:
        - name: config
          configMap: {name: {{ include "everturn.name" $component }}}
        - {name: run, emptyDir: {}}
        {{- if $nats.tls.enabled }}
        - name: tls
          secret: {secretName: {{ quote $nats.tls.secretName }}}
        {{- end }}
        {{- with $nats.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $nats.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $nats.storage.size }}}
{{- end }}
