# Start this with `make up`, which first generates the secrets in .env. See docs/deploying.md.
name: coclick

x-coclick: &coclick
  build: {context: ., dockerfile: deploy/Dockerfile}
  env_file:
    - deploy/compose.env
    - {path: config/coclick.env, required: false}
  volumes: [./config:/etc/coclick:ro]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped
  stop_grace_period: 15s
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

x-checks: &checks
  interval: 10s
  timeout: 10s
  start_period: 60s

x-worker: &worker
  <<: *coclick
  # On disk, so that a restart is quick and the local copies take no memory.
  tmpfs: []
  volumes: [./config:/etc/coclick:ro, workers:/tmp]
  environment:
    COCLICK_METRICS: 0.0.0.0:9464
  healthcheck:
    <<: *checks
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]

services:
  ingest: {<<: *worker, command: [ingest]}
  learn: {<<: *worker, command: [learn]}
  retag: {<<: *worker, command: [retag]}

  serve:
    <<: *coclick
    command: [serve]
    environment:
      COCLICK_LISTEN: 0.0.0.0:8400
      COCLICK_TOKEN: ${COCLICK_TOKEN:?run make up}
    ports: [127.0.0.1:8400:8400]
    depends_on:
      ingest: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8400/healthz')"]

  demo:
    <<: *coclick
    profiles: [demo]
    # Without config/coclick.env, so that the sample can never reach your own topics.
    env_file: [deploy/compose.env]
    restart: "no"
    working_dir: /tmp
    entrypoint: [sh, -ec]
    command:
      - |
        coclick demo --write sample
        coclick send --videos sample/videos.jsonl --clicks sample/clicks.jsonl

  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: [127.0.0.1:9092:9092]
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      <<: *checks
      interval: 30s
      timeout: 30s
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, kafka:19092, --list]

  redis:
    image: redis:8.2.9-alpine
    restart: unless-stopped
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --rdbcompression
      - "no"
      - --auto-aof-rewrite-percentage
      - "300"
      - --maxmemory-policy
      - noeviction
      - --maxmemory
      - ${REDIS_MAXMEMORY:-4gb}
      - --requirepass
      - ${REDIS_PASSWORD:?run make up}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: [redis:/data]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/compose.yml, --storage.tsdb.path=/prometheus]
    ports: [127.0.0.1:9090:9090]
    volumes: [./deploy/prometheus:/etc/prometheus:ro, prometheus:/prometheus]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:11.6.16
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make up}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/coclick.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: [127.0.0.1:3000:3000]
    volumes: [./deploy/grafana/provisioning:/etc/grafana/provisioning:ro, grafana:/var/lib/grafana]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  workers:
  kafka:
  redis:
  prometheus:
  grafana:
