global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: everturn
    dns_sd_configs:
      - {names: [fleet], type: A, port: 9464, refresh_interval: 15s}
