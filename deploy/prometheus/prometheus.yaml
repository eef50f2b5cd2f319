# For the cluster that docker compose starts.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - /etc/prometheus/rules.yaml

scrape_configs:
  - job_name: traind
    static_configs:
      - targets: ["coordinator:9100"]
  - job_name: traind-worker
    static_configs:
      - targets: ["worker-1:9100", "worker-2:9100"]
