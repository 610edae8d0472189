# Tandem with Prometheus and Grafana, all published on this host's loopback only. See docs/deployment.md.
name: tandem

services:
  tandem:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: tandem
    environment:
      TANDEM_MODEL: ${TANDEM_MODEL:?a Hugging Face id, or a path under /models}
      TANDEM_API_KEY: ${TANDEM_API_KEY:?the key that clients must send}
      TANDEM_CACHE_DIR: /data/conversations
      TANDEM_WORKER_METRICS_HOST: 0.0.0.0 # Only these containers reach those ports.
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - data:/data
      - ${MODELS:-/srv/models}:/models:ro
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]
    init: true
    restart: unless-stopped
    stop_grace_period: 60s
    shm_size: 1gb # For NCCL.
    ulimits: { memlock: -1 }
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    secrets: [api_key]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/tandem.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/tandem.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/tandem.json:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

secrets:
  api_key:
    environment: TANDEM_API_KEY

volumes:
  data:
  prometheus:
  grafana:
