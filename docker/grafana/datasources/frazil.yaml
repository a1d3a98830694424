apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    url: http://prometheus:9090
  - name: Frazil
    type: grafana-postgresql-datasource
    url: frazil:4566
    user: root
    jsonData: { database: dev, sslmode: disable, postgresVersion: 1500 }
    secureJsonData: { password: $PASSWORD }
