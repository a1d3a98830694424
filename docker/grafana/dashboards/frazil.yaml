apiVersion: 1
providers:
  - name: Frazil
    type: file
    options: { path: /dashboards }
