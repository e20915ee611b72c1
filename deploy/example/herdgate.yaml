# The config of the Compose and Kubernetes examples. Both give the Redis URL and the admin token
# in HERDGATE_REDIS and HERDGATE_TOKEN.
origin: http://127.0.0.1:3000

redis:
  url: ${HERDGATE_REDIS}
  namespace: shop

memory:
  max_size: 128MiB # the container's limit is 1.5 times this, plus 192 MiB

routes:
  - name: product
    path: /products/{id}
    params: {id: int}
    ttl: 60s
    stale: 10m
    tags: ["product:{id}"]
