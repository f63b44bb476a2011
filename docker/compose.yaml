# A Ray cluster and an MLflow server on one Docker host. docs/cluster.md explains it.
name: vae-sweep

x-image: &image
  image: vae-sweep
  pull_policy: never
  init: true

x-ray-token: &ray-token
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run docker/make-secrets}

x-patience: &patience {interval: 10s, timeout: 10s, retries: 6, start_period: 60s}

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run docker/make-secrets}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]

  # Only this service builds the shared image, because concurrent builds of one tag can race.
  mlflow:
    <<: *image
    build: {context: .., dockerfile: docker/Dockerfile}
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 2 --allowed-hosts mlflow:5000,localhost:*,127.0.0.1:*
      --backend-store-uri postgresql+psycopg2://mlflow@postgres/mlflow --artifacts-destination artifacts
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?run docker/make-secrets}
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_ENABLE_AI_GATEWAY: "false"
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["artifacts:/workspace"]
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:5000/health')"]

  # The head node runs the drivers and no trials. Its volume stores the sweep databases and checkpoints.
  head:
    <<: *image
    command: start-ray --head --port 6379 --num-cpus 0 --dashboard-host 0.0.0.0 --object-store-memory 500000000
    environment:
      <<: *ray-token
      RAY_ADDRESS: auto
      MLFLOW_TRACKING_URI: http://mlflow:5000
      XDG_CACHE_HOME: /workspace/cache
    ports: ["127.0.0.1:8265:8265"]
    volumes: ["workspace:/workspace", "../search_spaces:/workspace/search_spaces:ro"]
    shm_size: 1gb
    depends_on: {mlflow: {condition: service_healthy}}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8265/api/gcs_healthz')"]

  # The cores of each worker. Without a limit, `--scale worker=N` would count the host's cores N times.
  worker:
    <<: *image
    command: start-ray --address head:6379 --num-cpus ${WORKER_CPUS:-2} --object-store-memory 500000000
    environment: *ray-token
    shm_size: 1gb
    restart: on-failure
    depends_on: {head: {condition: service_healthy}}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:52365/api/healthz')"]

  # `docker compose run --rm sweep [SPEC key=value ...]`
  sweep:
    <<: *image
    profiles: [run]
    entrypoint: ray job submit --address http://head:8265 -- python -m sweep.run
    command: search_spaces/beta.yaml
    environment: *ray-token
    depends_on: {worker: {condition: service_healthy}}

volumes:
  database:
  artifacts:
  workspace:
