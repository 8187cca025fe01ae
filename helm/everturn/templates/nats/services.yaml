{{- if .Values.nats.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "everturn.metadata" (list . "nats") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "everturn.selector" (list . "nats") | nindent 4 }}
  ports:
    - {name: client, port: 4222, appProtocol: tcp}
{{- range until (int .Values.nats.replicas) }}
{{- $node := include "everturn.natsNode" (list $ .) }}
---
# An address that outlives the pod. Caches hold a pod's own DNS record long after it has moved.
apiVersion: v1
kind: Service
metadata:
  name: {{ $node }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "everturn.labels" (list $ "nats") | nindent 4 }}
spec:
  # A broker becomes ready only after it has reached its peers.
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $node }}
  ports:
    - {name: client, port: 4222, appProtocol: tcp}
    - {name: route, port: 6222, appProtocol: tcp}
{{- end }}
{{- end }}
