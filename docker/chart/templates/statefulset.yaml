{{- $health := dict "path" "/healthz" "port" "http" "scheme" (ternary "HTTP" "HTTPS" (empty .Values.tlsSecret)) -}}
{{- $pods := add .Values.nodes .Values.leaving -}}
{{- $peers := list -}}
{{- if or (gt $pods 1) .Values.settings.checkpoints -}}
{{- range until (int .Values.nodes) -}}
{{- $peers = append $peers (printf "%s-%d.%s-nodes:4568" $.Release.Name . $.Release.Name) -}}
{{- end -}}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ $pods }}
  serviceName: {{ .Release.Name }}-nodes
  podManagementPolicy: Parallel
  # Nodes of different versions or sizes refuse each other, so a rolling update would stall.
  updateStrategy: { type: {{ ternary "OnDelete" "RollingUpdate" (gt $pods 1) }} }
  selector:
    matchLabels: { app.kubernetes.io/name: frazil, app.kubernetes.io/instance: {{ quote .Release.Name }} }
  template:
    metadata:
      labels: { app.kubernetes.io/name: frazil, app.kubernetes.io/instance: {{ quote .Release.Name }} }
    spec:
      # A Service named frazil would otherwise set variables that look like settings.
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, fsGroup: 4566, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: frazil
          image: {{ quote .Values.image }}
          args: [serve]
          envFrom:
            - secretRef: { name: {{ required "set secret to the name of a Secret with FRAZIL_ROOT_PASSWORD" .Values.secret | quote }} }
          env:
            {{- range $name, $value := .Values.settings }}
            - { name: FRAZIL_{{ $name | upper | replace "-" "_" }}, value: {{ quote $value }} }
            {{- end }}
            {{- if $peers }}
            - { name: FRAZIL_PEERS, value: {{ join "," $peers | quote }} }
            - name: FRAZIL_NODE
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" } }
            {{- end }}
            {{- if .Values.tlsSecret }}
            - { name: FRAZIL_TLS_CERT, value: /tls/tls.crt }
            - { name: FRAZIL_TLS_KEY, value: /tls/tls.key }
            {{- end }}
          ports:
            - { name: sql, containerPort: 4566 }
            - { name: http, containerPort: 4567 }
          startupProbe: { httpGet: {{ toJson $health }}, periodSeconds: 2, failureThreshold: 300 }
          # Not /readyz, which fails on a full disk, when reads and DROP must still get through.
          readinessProbe: { httpGet: {{ toJson $health }} }
          livenessProbe: { httpGet: {{ toJson $health }}, timeoutSeconds: 10 }
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/frazil }
            {{- if .Values.tlsSecret }}
            - { name: tls, mountPath: /tls, readOnly: true }
      volumes:
        - { name: tls, secret: { secretName: {{ quote .Values.tlsSecret }} } }
            {{- end }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: {{ .Values.storage.size }} } }
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
