apiVersion: 1
providers:
  - name: traind
    folder: traind
    type: file
    options:
      path: /var/lib/grafana/dashboards
