# yaml-language-server: $schema=config.schema.json
#
# A starting point: `herdgate --config config.yaml`. Every setting is in docs/configuration.md.

listen: 127.0.0.1:8080
origin: ${ORIGIN:-http://127.0.0.1:3000}

# Give every node the same two values, and they act as one cache.
# redis:
#   url: redis://127.0.0.1:6379
#   namespace: shop

defaults:
  key:
    ignore_query: ["utm_*"]

# A request that matches no route is cached only as far as the origin's headers allow.
routes:
  - name: product
    path: /products/{id}
    params: {id: int}     # any other id gets a 404 and costs the origin nothing
    ttl: 60s              # when the origin states no freshness
    stale: 10m            # then served at once, while one node refreshes it
    null_ttl: 5m          # a missing product is asked for once in this time
    tags: ["product:{id}", catalog]
    purge_on_write: {tags: ["product:{id}"]}

  - name: account
    path: /account/{*rest}
    cache: false
