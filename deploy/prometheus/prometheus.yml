global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for each fleet. The alerts and the dashboard expect "herdgate" in its name.
  - job_name: herdgate
    static_configs:
      - targets: ["herdgate-1:9280", "herdgate-2:9280"]
