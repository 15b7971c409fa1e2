# One machine: the gateway, PostgreSQL, and Caddy for TLS. See docs/guides/operations.md.
services:
  gateway:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    env_file: .env
    environment:
      TILLWATCH_PUBLIC_URL: https://${DOMAIN:?set it in .env}
      TILLWATCH_DATABASE_URL: postgresql://tillwatch:${POSTGRES_PASSWORD:?set it in .env}@database/tillwatch
      # No port is published, so only Caddy can connect.
      TILLWATCH_WEB__TRUSTED_PROXIES: '["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]'
      TILLWATCH_WEB__DRAIN_SECONDS: "3"
    volumes:
      - keys:/data
    tmpfs:
      - /tmp
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    stop_grace_period: 60s
    depends_on:
      database:
        condition: service_healthy
    networks: [front, back]

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: tillwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      POSTGRES_INITDB_ARGS: --data-checksums
    # A failed statement would be logged with customers' details.
    command: >-
      postgres -c shared_buffers=256MB -c max_wal_size=2GB -c max_connections=300
      -c log_min_error_statement=panic -c log_error_verbosity=terse
    shm_size: 256mb
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, as the server that the image sets things up with has only a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tillwatch]
      interval: 5s
      retries: 24
    restart: unless-stopped
    stop_grace_period: 60s
    networks: [back]

  caddy:
    image: caddy:2
    environment:
      DOMAIN: ${DOMAIN:?set it in .env}
      UPSTREAMS: gateway:8000
    ports: ["80:80", "443:443"]
    volumes:
      - ../Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    restart: unless-stopped
    networks: [front]

networks:
  front:
  back:
    internal: true

volumes:
  keys:
  database:
  certificates:
