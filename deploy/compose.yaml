# nginx, two nodes, Redis, a slow application and Prometheus: see docs/deploy.md.
name: herdgate

x-node: &node
  image: herdgate
  pull_policy: never
  environment:
    HERDGATE_CONFIG: /etc/herdgate/herdgate.yaml
    HERDGATE_ORIGIN: http://app:3000
    HERDGATE_REDIS: redis://redis:6379
    HERDGATE_TOKEN: ${HERDGATE_TOKEN:?choose an admin token, as with openssl rand -hex 16}
  # The folder, because a mount of one file misses an editor's rename.
  volumes: ["./example:/etc/herdgate:ro"]
  read_only: true
  cap_drop: [ALL]
  mem_limit: 384m
  # A node drains for up to 25 s.
  stop_grace_period: 30s
  depends_on: [app, redis]

services:
  nginx:
    image: nginx:stable-alpine
    volumes: ["./nginx/herdgate.conf:/etc/nginx/conf.d/default.conf:ro"]
    ports: ["127.0.0.1:8080:80"]
    depends_on: [herdgate-1, herdgate-2]

  herdgate-1:
    <<: *node
    build: {context: .., dockerfile: deploy/Dockerfile}
    ports: ["127.0.0.1:9280:9280"]

  herdgate-2:
    <<: *node

  app:
    image: python:3-alpine
    command: [python3, /example/app.py, "0.0.0.0:3000"]
    volumes: ["./example:/example:ro"]
    user: nobody
    init: true

  redis:
    image: redis:7-alpine
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]

  prometheus:
    image: prom/prometheus:v2.42.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]
