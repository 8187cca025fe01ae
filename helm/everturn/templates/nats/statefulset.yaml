{{- if .Values.nats.enabled }}
{{- $nats := .Values.nats }}
{{- $component := list . "nats" }}
{{- $credentials := list "EVERTURN_NATS_TOKEN" "NATS_ROUTE_PASSWORD" }}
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
      {{- include "everturn.pod" (list . "nats" $nats) | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: nats
          {{- include "everturn.image" (list . $nats.image) | nindent 10 }}
          command: [nats-server, --config, /etc/nats/$(POD_NAME).conf]
          {{- pick $nats "resources" "securityContext" | toYaml | nindent 10 }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: GOMEMLIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
            {{- range $credentials }}
            {{- include "everturn.credential" (list $ .) | nindent 12 }}
            {{- end }}
            # The broker parses a variable as configuration, so a bare token could be read as a number.
            - {name: QUOTED_TOKEN, value: "'$(EVERTURN_NATS_TOKEN)'"}
            - {name: QUOTED_ROUTE_PASSWORD, value: "'$(NATS_ROUTE_PASSWORD)'"}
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
                command: [nats-server, --signal, ldm=1]
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: {{ include "everturn.name" $component }}}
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
