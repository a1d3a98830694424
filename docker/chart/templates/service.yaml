apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: { app.kubernetes.io/name: frazil, app.kubernetes.io/instance: {{ quote .Release.Name }} }
  ports:
    - { name: sql, port: 4566 }
    - { name: http, port: 4567 }
