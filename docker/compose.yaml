# To try Frazil on one machine: PASSWORD=... docker compose -f docker/compose.yaml up
# The password, of 8 characters or more, is that of every service.
name: frazil

services:
  frazil:
    build: { context: .., dockerfile: docker/Dockerfile }
    environment:
      FRAZIL_ROOT_PASSWORD: ${PASSWORD:?set PASSWORD}
      FRAZIL_WAREHOUSE: s3://warehouse/
      FRAZIL_EXPOSE_ENV: BROKERS
      BROKERS: kafka:9092
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: frazil
      AWS_SECRET_ACCESS_KEY: ${PASSWORD}
    ports: ["127.0.0.1:4566:4566", "127.0.0.1:4567:4567"]
    volumes: ["frazil:/var/lib/frazil"]

  # It is run again until Frazil, the topic and the bucket are there.
  pipeline:
    image: postgres:18
    command: psql --set ON_ERROR_STOP=1 --file /pipeline.sql postgresql://root@frazil:4566/dev
    environment: { PGPASSWORD: "${PASSWORD}" }
    volumes: ["./pipeline.sql:/pipeline.sql:ro"]
    restart: on-failure

  kafka:
    image: apache/kafka:4.0.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  topic:
    image: apache/kafka:4.0.0
    command: >
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
      --create --if-not-exists --topic orders --partitions 3
    restart: on-failure

  # An empty database that can be captured.
  postgres:
    image: postgres:18
    command: postgres -c wal_level=logical
    environment: { POSTGRES_PASSWORD: "${PASSWORD}" }
    ports: ["127.0.0.1:5432:5432"]

  minio:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    entrypoint: sh -c "mkdir -p /data/warehouse && exec minio server /data"
    environment: { MINIO_ROOT_USER: frazil, MINIO_ROOT_PASSWORD: "${PASSWORD}" }
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["minio:/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    secrets: [password]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment: { GF_SECURITY_ADMIN_PASSWORD: "${PASSWORD}", PASSWORD: "${PASSWORD}" }
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana:/etc/grafana/provisioning:ro
      - ../monitoring/dashboards:/dashboards:ro

secrets:
  password: { environment: PASSWORD }

volumes:
  frazil:
  minio:
