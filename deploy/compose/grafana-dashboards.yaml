apiVersion: 1
providers:
  - {name: Everturn, type: file, options: {path: /etc/grafana/dashboards}}
