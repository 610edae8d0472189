global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tandem
    authorization:
      credentials_file: /run/secrets/api_key
    static_configs:
      - targets: ["tandem:8080"]

  - job_name: tandem-workers
    static_configs:
      - targets: ["tandem:8081"]
        labels: { rank: "0" }
      - targets: ["tandem:8082"]
        labels: { rank: "1" }
