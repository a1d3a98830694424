apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: { app.kubernetes.io/name: frazil, app.kubernetes.io/instance: {{ quote .Release.Name }} }
  ports:
    - { name: sql, port: 4566 }
    - { name: http, port: 4567 }
---
# Gives each pod a name, which the others need before it is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: frazil, app.kubernetes.io/instance: {{ quote .Release.Name }} }
  ports:
    - { name: peers, port: 4568 }
