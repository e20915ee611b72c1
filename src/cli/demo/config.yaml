routes:
  - name: product
    path: /products/{id}
    params: {id: int}
    ttl: 60s
    stale: 10m
    null_ttl: 5m
    tags: ["product:{id}"]
    purge_on_write: {tags: ["product:{id}"]}
  - name: search
    path: /search
    ttl: 3s
    stale: 20s
    refresh_ahead: false
    tags: [search]
  - name: deal
    path: /deals/{id}
    ttl: 20s
    stale_if_error: 0s
    tags: [deals]
