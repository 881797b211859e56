# A server, workers and PostgreSQL. See docs/operations.md.
# Nothing here has a fixed name or port, so each --project-name is an instance of its own.

x-node: &node
  build:
    context: .
    args:
      USER_ID: ${FERRUM_USER_ID:-1000}
  environment:
    FERRUM_DATABASE_URL: postgresql://ferrum@postgres/ferrum
    # Apart from the address, in which some characters would need escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    FERRUM_MODEL:
    ANTHROPIC_API_KEY:
    OPENAI_API_KEY:
  depends_on:
    postgres:
      condition: service_healthy
  init: true
  restart: unless-stopped

services:
  server:
    <<: *node
    command: [serve, --http, "0.0.0.0:7430", --grpc, "0.0.0.0:7431", --root, /repositories]
    ports:
      - 127.0.0.1:${FERRUM_HTTP_PORT:-}:7430
      - 127.0.0.1:${FERRUM_GRPC_PORT:-}:7431
    volumes:
      - server:/data
      - models:/home/ferrum/.cache
      - ${FERRUM_REPOSITORIES:?name the folder that holds your repositories}:/repositories
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:7430/health')"]
      interval: 15s
      start_period: 30s
    stop_grace_period: 1m

  # Each replica has a data folder of its own, which holds nothing that must be kept.
  worker:
    <<: *node
    command: [worker]
    volumes:
      - models:/home/ferrum/.cache

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: ferrum
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    command: [postgres, -c, max_connections=200]
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ferrum]
      interval: 5s
    restart: unless-stopped

volumes:
  database:
  models:
  server:
